// The layers without parameters, each of which is one of our own kernels in either direction.
#include "layer_kernels.hpp"
#include "layout_kernels.hpp"
#include "operators.hpp"

namespace roundel::nn::gpu {
namespace {

class SimpleLayer : public Operator {
 public:
  SimpleLayer(Gpu& gpu, const Node& planned) : queue(gpu.queue()), node(planned) {}

 protected:
  Queue queue;
  Node node;
};

class PoolingOperator final : public SimpleLayer {
 public:
  using SimpleLayer::SimpleLayer;

  void forward(const Operands& operands) override {
    const NvtxRange range("pooling forward");
    pool(queue, pooling(operands), operands.input().address(), operands.output().address());
  }

  void backward(const Operands& operands) override {
    const NvtxRange range("pooling backward");
    pool_backward(queue, pooling(operands), operands.output_gradient().address(),
                  operands.input_gradient().address());
  }

 private:
  Pooling pooling(const Operands& operands) const {
    auto* winners = reinterpret_cast<std::int32_t*>(operands.saved.address());
    return {Windows(node), node.input, node.output, operands.samples,
            operands.saved.empty() ? nullptr : winners};
  }
};

class FlattenOperator final : public SimpleLayer {
 public:
  using SimpleLayer::SimpleLayer;

  void forward(const Operands& operands) override {
    const NvtxRange range("flatten forward");
    transpose(queue, {static_cast<std::size_t>(operands.samples), image()},
              operands.input().address(), operands.output().address());
  }

  void backward(const Operands& operands) override {
    const NvtxRange range("flatten backward");
    transpose(queue, {static_cast<std::size_t>(operands.samples), image().transposed()},
              operands.output_gradient().address(), operands.input_gradient().address());
  }

 private:
  MatrixShape image() const { return matrix_shape(node.input.area(), node.input.channels); }
};

/// Draws the mask again for the backward pass, which costs less than keeping it.
class DropoutOperator final : public SimpleLayer {
 public:
  using SimpleLayer::SimpleLayer;

  void forward(const Operands& operands) override {
    const NvtxRange range("dropout forward");
    apply_dropout(queue, mask(operands), operands.input().address(), operands.output().address());
  }

  void backward(const Operands& operands) override {
    const NvtxRange range("dropout backward");
    apply_dropout(queue, mask(operands), operands.output_gradient().address(),
                  operands.input_gradient().address());
  }

 private:
  DropoutMask mask(const Operands& operands) const {
    return {.rate = operands.training ? node.attributes<Dropout>().rate : 0.0F,
            .layer = node.index,
            .random_key = operands.random_key,
            .sample_indices = operands.sample_indices.address(),
            .extent = node.input,
            .samples = operands.samples};
  }
};

}  // namespace

Plan plan_pool(Gpu& gpu, const PlanRequest& request) {
  const Node& node = request.node();
  const std::size_t indices =
      node.op.name == "max_pool2d" ? request.capacity * node.output.count() : 0;
  return {.implementation = std::make_unique<PoolingOperator>(gpu, node),
          .saved_bytes = sizeof(std::int32_t) * indices};
}

Plan plan_flatten(Gpu& gpu, const PlanRequest& request) {
  return {std::make_unique<FlattenOperator>(gpu, request.node())};
}

Plan plan_dropout(Gpu& gpu, const PlanRequest& request) {
  return {std::make_unique<DropoutOperator>(gpu, request.node())};
}

}  // namespace roundel::nn::gpu
