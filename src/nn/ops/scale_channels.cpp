// Scales each channel of an image by a factor of the sample's own, as squeeze-and-excite does.
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

Signature infer_scale_channels(const OpCall& call) {
  const SampleShape image = call.inputs[0].extent();
  const SampleShape factors = call.inputs[1].extent();
  if (factors != SampleShape{image.channels}) {
    throw ShapeError(call.place + " needs one factor for each channel of " + describe(image) +
                     ", but is given " + describe(factors));
  }
  return same_shape(call);
}

}  // namespace

void register_scale_channels(OpRegistry& ops) {
  ops["scale_channels"] = {.infer = infer_scale_channels, .min_inputs = 2, .max_inputs = 2};
}

}  // namespace roundel::nn
