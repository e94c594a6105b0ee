// The convolution. On a matrix, such as a padded sequence, it slides down the rows.
#include <fmt/core.h>

#include "nn/ops/pooling.hpp"

namespace roundel::nn {
namespace {

Signature infer_conv2d(const OpCall& call) {
  const auto& layer = call.attributes<Convolution>();
  const int channels = call.inputs[0].extent().channels;
  if (layer.groups != 1 && (layer.groups != channels || layer.channels != channels)) {
    throw ShapeError(fmt::format(
        "{} has {} groups, {} input channels and {} output channels. A convolution needs one "
        "group, or is depthwise, with all three equal",
        call.place, layer.groups, channels, layer.channels));
  }
  Signature signature{{slide_window(call, layer.channels)},
                      weight_and_bias({layer.channels, channels / layer.groups, layer.kernel.height,
                                       layer.kernel.width},
                                      layer.bias)};
  signature.parameters[0].channels_last = true;
  return signature;
}

}  // namespace

void register_conv2d(OpRegistry& ops) { ops["conv2d"] = {infer_conv2d}; }

}  // namespace roundel::nn
