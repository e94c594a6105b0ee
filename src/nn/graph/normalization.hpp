// How the pixels of photographs are scaled on their way into a network.
#pragma once

namespace roundel::nn {

/// A pixel from 0 to 1 becomes (pixel - mean) / deviation. The defaults are ImageNet's. These are
/// plain arrays, because GPU kernels index them.
struct Normalization {
  float mean[3] = {0.485F, 0.456F, 0.406F};
  float deviation[3] = {0.229F, 0.224F, 0.225F};
};

}  // namespace roundel::nn
