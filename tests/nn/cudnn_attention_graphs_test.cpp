// Describes attention to the real cuDNN, which checks every tensor and operation without a GPU.
#include <dlfcn.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "nn/cudnn/attention_graphs.hpp"

namespace roundel::testing {
namespace {

void expect_valid_graph(const nn::gpu::CudnnGraph& graph, std::size_t tensors_with_memory) {
  EXPECT_EQ(graph.ids().size(), tensors_with_memory);
  if (cudnnGetVersion() >= 90800) graph.finalize(nullptr);
}

TEST(RealCudnn, TakesTheGraphsOfAttention) {
  using nn::gpu::AttentionShape;
  for (const AttentionShape& shape : {AttentionShape{1024, 12, 12, 64, 0.125F, true},
                                      {2048, 9, 3, 64, 0.125F, false},
                                      {100, 4, 1, 128, 0.1F, true},
                                      {2, 1, 1, 8, 1.0F, false}}) {
    for (const nn::Precision type : {nn::Precision::bf16, nn::Precision::fp16}) {
      expect_valid_graph(attention_forward_graph(shape, 3, type), 7);
      expect_valid_graph(attention_backward_graph(shape, 3, type, true), 13);
      expect_valid_graph(attention_backward_graph(shape, 1, type, false), 14);
    }
  }
}

#if CUDNN_VERSION >= 91900
nn::gpu::BackendDescriptor describe_gpu(int major, int minor, int shared_kibibytes) {
  const std::string json = fmt::format(
      R"({{"deviceName": "test", "deviceVer": {}, "maxSharedMemoryPerBlockOptin": {},
      "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "driverVer": {},
      "multiProcessorCount": 108, "warpSize": 32, "supportCoopLaunch": 1,
      "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024,
      "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
      "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
      "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
      "totalGlobalMem": 80000000000, "l2CacheSize": 41943040,
      "smClockRateKHz": 1410000, "memClockRateKHz": 1593000}})",
      100 * major + 10 * minor, 1024 * shared_kibibytes, CUDART_VERSION);
  nn::gpu::BackendDescriptor properties(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  properties.set_array(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json.size() + 1,
                       json.c_str());
  properties.finalize("describing a GPU");
  return properties;
}

void expect_engines(const nn::gpu::AttentionShape& shape, nn::Precision type, int major, int minor,
                    cudnnBackendDescriptor_t gpu) {
  const auto has_engine = [&](const nn::gpu::CudnnGraph& graph, bool deterministic) {
    return !rank_engines(graph.finalize(nullptr), CUDNN_HEUR_MODE_A, deterministic, gpu).empty();
  };
  EXPECT_TRUE(has_engine(attention_forward_graph(shape, 2, type), true));
  EXPECT_TRUE(has_engine(attention_backward_graph(shape, 2, type, false), false));
  const nn::gpu::CudnnGraph repeatable = attention_backward_graph(shape, 2, type, true);
  if (const auto fixed = nn::gpu::deterministic_backward_engine(major, minor)) {
    EXPECT_NO_THROW(configure_engine(repeatable.finalize(nullptr), *fixed, gpu));
  } else {
    EXPECT_TRUE(has_engine(repeatable, true));
  }
}

// A graph can be valid and still match none of cuDNN's patterns.
TEST(RealCudnn, HasEnginesForAttentionFromAmpereOn) {
  // cuDNN offers no engine unless it can load a driver, for which the toolkit's stub will do.
  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr &&
      dlopen(ROUNDEL_DRIVER_STUB, RTLD_NOW) == nullptr) {
    GTEST_SKIP() << "there is neither a driver nor its stub";
  }
  for (const auto& [major, minor, shared_kibibytes] :
       {std::array{8, 0, 163}, {8, 9, 99}, {9, 0, 227}, {10, 0, 227}, {12, 0, 99}}) {
    const nn::gpu::BackendDescriptor gpu = describe_gpu(major, minor, shared_kibibytes);
    for (const auto& [shape, type] :
         {std::pair{nn::gpu::AttentionShape{1024, 12, 12, 64, 0.125F, true}, nn::Precision::bf16},
          {{2048, 9, 3, 64, 0.125F, false}, nn::Precision::bf16},
          {{197, 12, 12, 64, 0.125F, true, /*causal=*/false}, nn::Precision::bf16},
          {{197, 3, 3, 64, 0.125F, false, /*causal=*/false}, nn::Precision::fp16},
          {{200, 4, 2, 128, 0.1F, true}, nn::Precision::fp16}}) {
      SCOPED_TRACE(fmt::format("{} heads on {}.{}", shape.heads, major, minor));
      expect_engines(shape, type, major, minor, gpu.get());
    }
  }
}
#endif

TEST(RealCudnn, RefusesAMatmulThatDoesNotFit) {
  nn::gpu::CudnnGraph graph;
  const auto matrix = graph.input(nn::gpu::GraphTensor::dense({1, 1, 8, 16}, CUDNN_DATA_HALF, 1));
  EXPECT_THROW(graph.matmul(matrix, matrix), std::runtime_error);
}

}  // namespace
}  // namespace roundel::testing
