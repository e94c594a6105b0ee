// Runs against the real cuDNN, whose descriptor calls need no GPU.
#include "nn/cudnn/cudnn_descriptors.hpp"

#include <gtest/gtest.h>

#include <array>

#include "models/models.hpp"
#include "nn/backend/cuda_backend.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

using namespace nn;
using Four = std::array<int, 4>;

void expect_channels_last(cudnnTensorDescriptor_t tensor, int samples, const SampleShape& shape,
                          cudnnDataType_t expected_type) {
  cudnnDataType_t type{};
  Four sizes{};
  Four strides{};
  ASSERT_EQ(cudnnGetTensor4dDescriptor(tensor, &type, &sizes[0], &sizes[1], &sizes[2], &sizes[3],
                                       &strides[0], &strides[1], &strides[2], &strides[3]),
            CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(type, expected_type);
  EXPECT_EQ(sizes, (Four{samples, shape.channels, shape.height, shape.width}));
  EXPECT_EQ(strides, (Four{static_cast<int>(shape.count()), 1, shape.width * shape.channels,
                           shape.channels}));
}

void expect_every_convolution(Precision precision, cudnnDataType_t expected_type) {
  std::vector<Node> nodes;
  for (const models::Model& model : models::all_models()) {
    const Graph graph = model.build(model.usual).without_unused_border();
    nodes.insert(nodes.end(), graph.nodes().begin(), graph.nodes().end());
  }
  for (const Convolution layer : {Convolution{64, 7, 2, 3}, {19, 3, 2, 1}, {3, 2, 3}, {1, 1}}) {
    nodes.push_back(Graph({3, 224, 97}).add(layer).nodes().front());
  }
  for (const Node& node : nodes) {
    const auto* layer = std::get_if<Convolution>(&node.layer);
    if (layer == nullptr || layer->groups > 1) continue;  // cuDNN is given no depthwise one.
    const gpu::ConvolutionDescriptors described(node, 5, precision);
    expect_channels_last(described.input.get(), 5, node.input, expected_type);
    expect_channels_last(described.output.get(), 5, node.output, expected_type);
    cudnnDataType_t type{};
    cudnnTensorFormat_t format{};
    Four sizes{};
    ASSERT_EQ(cudnnGetFilter4dDescriptor(described.filter.get(), &type, &format, &sizes[0],
                                         &sizes[1], &sizes[2], &sizes[3]),
              CUDNN_STATUS_SUCCESS);
    EXPECT_EQ(type, expected_type);
    EXPECT_EQ(format, CUDNN_TENSOR_NHWC);
    EXPECT_EQ(sizes, (Four{layer->channels, node.input.channels, layer->kernel.height,
                           layer->kernel.width}));
    for (const cudnnMathType_t math : {CUDNN_DEFAULT_MATH, CUDNN_FMA_MATH, CUDNN_TENSOR_OP_MATH}) {
      EXPECT_EQ(cudnnSetConvolutionMathType(described.convolution.get(), math),
                CUDNN_STATUS_SUCCESS);
    }
  }
}

TEST(RealCudnn, TakesEveryConvolutionAsItIsMeant) {
  expect_every_convolution(Precision::fp32, CUDNN_DATA_FLOAT);
  expect_every_convolution(Precision::bf16, CUDNN_DATA_BFLOAT16);
  expect_every_convolution(Precision::fp16, CUDNN_DATA_HALF);
}

TEST(RealCudnn, RefusesWhatDoesNotFit) {
  Node node = Graph({3, 9, 9}).add(Convolution{4, 3}).nodes().front();
  const auto error = [&](int samples) {
    return error_from<std::exception>(
        [&] { return gpu::ConvolutionDescriptors(node, samples, Precision::fp32); });
  };
  EXPECT_TRUE(mentions(error(-1), {"cudnnSetTensor4dDescriptor", "BAD_PARAM"}));
  ++node.output.width;
  EXPECT_TRUE(mentions(error(1), {"4x7x7, not 4x7x8"}));
}

TEST(RealCudnn, TheModuleIsFoundAndGetsAsFarAsTheGpu) {
  EXPECT_TRUE(mentions(error_from<std::exception>([] { return make_cuda_backend({.gpu = 4096}); }),
                       {"cudaSetDevice failed"}));
}

}  // namespace
}  // namespace roundel::testing
