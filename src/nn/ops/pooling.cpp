// Max, average and adaptive average pooling.
#include "nn/ops/pooling.hpp"

#include <fmt/core.h>

namespace roundel::nn {
namespace {

Signature infer_pooling(const OpCall& call) {
  return {{slide_window(call, call.inputs[0].extent().channels)}};
}

Signature infer_adaptive_pooling(const OpCall& call) {
  const int side = call.attributes<AdaptiveAveragePool>().side;
  return {{TensorType::of({call.inputs[0].extent().channels, side, side})}};
}

}  // namespace

TensorType slide_window(const OpCall& call, int channels) {
  const auto [size, stride, padding] = window_of(call.op).value_or(Window{0, 0, 0});
  call.require_in_range(stride > 0 && padding.height >= 0 && padding.height < size.height &&
                        padding.width >= 0 && padding.width < size.width);
  const SampleShape input = call.inputs[0].extent();
  const int rows = input.height + 2 * padding.height - size.height;
  const int columns = input.width + 2 * padding.width - size.width;
  if (rows < 0 || columns < 0) {
    throw ShapeError(fmt::format("a window of {}x{} does not fit activations of {}", size.height,
                                 size.width, describe(input)));
  }
  return TensorType::of({channels, rows / stride + 1, columns / stride + 1});
}

void register_pooling(OpRegistry& ops) {
  ops["max_pool2d"] = {infer_pooling};
  ops["avg_pool2d"] = {infer_pooling};
  ops["adaptive_avg_pool2d"] = {infer_adaptive_pooling};
}

}  // namespace roundel::nn
