// A convolution as the product of its weights with rows of patches, gathered a block at a time.
// Without AVX-512 oneDNN's matrix product is quicker than its convolutions, above all for the
// weight gradient. A 1x1 convolution gathers nothing, since its patches are the pixels.
#include <algorithm>
#include <vector>

#include "nn/cpu/loops.hpp"
#include "nn/cpu/product_convolution.hpp"

namespace roundel::nn::onednn {
namespace {

class PatchConvolution final : public ProductConvolution {
 public:
  PatchConvolution(RowKernels& maths, const Node& node, Workspace& workspace)
      : ProductConvolution(maths, node), workspace_(workspace) {
    // On small images some taps only ever meet padding.
    for (int tap = 0; tap < all_taps(); ++tap) {
      std::int64_t pixel = 0;
      while (pixel < output_.area() && input_offset(pixel, tap) < 0) ++pixel;
      if (pixel < output_.area()) taps_.push_back(tap);
    }
    patch_ = std::ssize(taps_) * input_.channels;
    if (gathers()) workspace.activations.reserve(sizeof(float) * block_ * patch_);
    workspace.weights.reserve(sizeof(float) * output_.channels * patch_);
  }

 private:
  int all_taps() const { return layer_.kernel.height * layer_.kernel.width; }
  bool gathers() const {
    return all_taps() > 1 || layer_.stride > 1 || input_.area() != output_.area();
  }

  /// Where a tap of an output pixel of the batch reads, or -1 for padding.
  std::int64_t input_offset(std::int64_t pixel, int tap) const {
    const auto inside = static_cast<int>(pixel % output_.area());
    const int y =
        inside / output_.width * layer_.stride - layer_.padding.height + tap / layer_.kernel.width;
    const int x =
        inside % output_.width * layer_.stride - layer_.padding.width + tap % layer_.kernel.width;
    if (y < 0 || x < 0 || y >= input_.height || x >= input_.width) return -1;
    return pixel / output_.area() * input_.count() +
           (std::int64_t{y} * input_.width + x) * input_.channels;
  }

  template <class Body>
  void for_each_block(const Operands& operands, const Body& body) const {
    const std::int64_t pixels = operands.samples * output_.area();
    const std::int64_t most = gathers() ? block_ : pixels;
    for (std::int64_t first = 0; first < pixels; first += most)
      body(first, std::min(most, pixels - first));
  }

  /// Calls `body(place in PyTorch's layout, place in ours)` for each weight of a tap that is used.
  template <class Body>
  void for_each_weight(const Body& body) const {
    parallel_for(output_.channels, patch_, [&](auto part) {
      const std::int64_t taps = all_taps();
      const std::int64_t channels = input_.channels;
      for (std::int64_t filter = part.begin; filter < part.end; ++filter) {
        std::int64_t ours = filter * patch_;
        for (const int tap : taps_) {
          for (std::int64_t channel = 0; channel < channels; ++channel) {
            body((filter * channels + channel) * taps + tap, ours++);
          }
        }
      }
    });
  }

  Matrix filters(const Operands& operands) const {
    const float* weights = operands.parameters[0].address();
    if (all_taps() == 1) return {weights, output_.channels, patch_};
    auto* packed = workspace_.weights.as<float>();
    for_each_weight(
        [=](std::int64_t theirs, std::int64_t ours) { packed[ours] = weights[theirs]; });
    return {packed, output_.channels, patch_};
  }

  Matrix patches(const Operands& operands, std::int64_t first, std::int64_t count) const {
    const float* input = floats(operands.input());
    if (!gathers()) return {input, count, patch_};
    auto* rows = workspace_.activations.as<float>();
    parallel_for(count, patch_, [&](auto part) {
      float* to = rows + part.begin * patch_;
      for (std::int64_t pixel = first + part.begin; pixel < first + part.end; ++pixel) {
        for (const int tap : taps_) {
          const std::int64_t from = input_offset(pixel, tap);
          to = from < 0 ? std::fill_n(to, input_.channels, 0.0F)
                        : std::copy_n(input + from, input_.channels, to);
        }
      }
    });
    return {rows, count, patch_};
  }

  /// A tap at a time, so that no two threads add to one pixel.
  void add_patches(const float* rows, std::int64_t first, std::int64_t count, float* images) const {
    for (const int tap : taps_) {
      parallel_for(count, input_.channels, [&](auto part) {
        const std::int64_t channels = input_.channels;
        for (std::int64_t row = part.begin; row < part.end; ++row) {
          const std::int64_t to = input_offset(first + row, tap);
          if (to < 0) continue;
#pragma omp simd
          for (std::int64_t channel = 0; channel < channels; ++channel) {
            images[to + channel] += rows[row * patch_ + channel];
          }
        }
      });
      rows += input_.channels;
    }
  }

  Matrix gradient_rows(const Operands& operands, std::int64_t first, std::int64_t count) const {
    return {floats(operands.output_gradient) + first * output_.channels, count, output_.channels};
  }

  void convolve(const Operands& operands) override {
    const Matrix weights = filters(operands).transpose();
    for_each_block(operands, [&](std::int64_t first, std::int64_t count) {
      maths_.multiply(patches(operands, first, count), weights,
                      {floats(operands.output) + first * output_.channels, output_.channels});
    });
  }

  void write_gradients(const Operands& operands) override {
    write_weight_gradient(operands);
    if (operands.input_gradient().empty()) return;
    float* images = floats(operands.input_gradient());
    float* rows = gathers() ? workspace_.activations.as<float>() : images;
    if (gathers())
      for_each_element(operands.samples * input_.count(),
                       [=](std::int64_t index) { images[index] = 0.0F; });
    const Matrix weights = filters(operands);
    for_each_block(operands, [&](std::int64_t first, std::int64_t count) {
      maths_.multiply(gradient_rows(operands, first, count), weights, {rows, patch_});
      if (gathers()) add_patches(rows, first, count, images);
    });
  }

  void write_weight_gradient(const Operands& operands) const {
    const DeviceSpan<float> result = operands.parameter_gradients[0];
    float* packed = all_taps() == 1 ? result.address() : workspace_.weights.as<float>();
    for_each_block(operands, [&](std::int64_t first, std::int64_t count) {
      maths_.multiply(gradient_rows(operands, first, count).transpose(),
                      patches(operands, first, count), {packed, patch_, first > 0});
    });
    if (all_taps() == 1) return;
    if (std::ssize(taps_) < all_taps()) std::fill_n(result.address(), result.size(), 0.0F);
    for_each_weight([=, to = result.address()](std::int64_t theirs, std::int64_t ours) {
      to[theirs] = packed[ours];
    });
  }

  Workspace& workspace_;
  std::vector<int> taps_;
  std::int64_t patch_ = 0;
  std::int64_t block_ = 512 * omp_get_max_threads();  ///< Pixels.
};

}  // namespace

bool suits_patches(const Node& node) { return vector_lanes() < 16 && node.input.channels >= 16; }

std::unique_ptr<Operator> make_patch_convolution(RowKernels& maths, const Node& node,
                                                 Workspace& workspace) {
  return std::make_unique<PatchConvolution>(maths, node, workspace);
}

}  // namespace roundel::nn::onednn
