// The layers without parameters, each of which is one of our own kernels in either direction.
#include "operators.hpp"

namespace roundel::nn::gpu {

Plan plan_pool(Gpu& gpu, const PlanRequest& request) {
  const Node& node = request.node();
  const Queue queue = gpu.queue();
  const bool takes_maximum = node.op.name == "max_pool2d";
  const auto apply = [=](const Operands& operands, Activations from, Activations to,
                         bool backward) {
    const NvtxRange range(backward ? "pooling backward" : "pooling forward");
    auto* winners = reinterpret_cast<std::int32_t*>(operands.saved.address());
    const Pooling pooling{Windows(node), node.input, node.output, operands.samples,
                          takes_maximum ? winners : nullptr};
    (backward ? pool_backward : pool)(queue, pooling, from.address(), to.address());
  };
  const std::size_t indices = takes_maximum ? request.capacity * node.output.count() : 0;
  return plan_unary(apply, sizeof(std::int32_t) * indices);
}

Plan plan_flatten(Gpu& gpu, const PlanRequest& request) {
  const Queue queue = gpu.queue();
  const MatrixShape image =
      matrix_shape(request.node().input.area(), request.node().input.channels);
  return plan_unary([=](const Operands& operands, Activations from, Activations to, bool backward) {
    const NvtxRange range(backward ? "flatten backward" : "flatten forward");
    transpose(queue,
              {static_cast<std::size_t>(operands.samples), backward ? image.transposed() : image},
              from.address(), to.address());
  });
}

/// The backward pass draws the mask again, which costs less than storing it.
Plan plan_dropout(Gpu& gpu, const PlanRequest& request) {
  const Queue queue = gpu.queue();
  const Node& node = request.node();
  return plan_unary([=](const Operands& operands, Activations from, Activations to, bool backward) {
    const NvtxRange range(backward ? "dropout backward" : "dropout forward");
    const DropoutMask mask{.rate = operands.training ? node.attributes<Dropout>().rate : 0.0F,
                           .layer = node.index,
                           .random_key = operands.random_key,
                           .sample_indices = operands.sample_indices.address(),
                           .shape = node.input,
                           .samples = operands.samples};
    apply_dropout(queue, mask, from.address(), to.address());
  });
}

}  // namespace roundel::nn::gpu
