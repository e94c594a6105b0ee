// 3x3 convolutions by Winograd's method. Each place of a transformed tile is one GEMM
// over the channels, with 2.25 or 4 times fewer multiplications in all than the plain sum has.
//
// The forward pass takes the small tiles, because its rounding decides which way ReLUs go, and a
// deep network amplifies that. The backward pass is linear, so it can afford the large ones.
#include <algorithm>

#include "nn/cpu/gemm_convolution.hpp"
#include "nn/cpu/winograd_transforms.hpp"

namespace roundel::nn::cpu {
namespace {

constexpr int filter_taps = 9;
constexpr int widest_lanes = 16;

/// A matrix for each place of a transformed tile.
struct Planes {
  Planes(float* memory, std::int64_t rows, std::int64_t channels)
      : first(memory), columns(channels), stride(stride_for(rows, channels)) {}

  /// The stride must not be a power of two, or all of a tile's places would compete for one set of
  /// the cache.
  static std::int64_t stride_for(std::int64_t rows, std::int64_t channels) {
    return rows * channels + 3 * widest_lanes;
  }

  float* plane(std::int64_t place) const { return first + place * stride; }
  Places row(std::int64_t index, int places) const {
    Places result;
    for (int place = 0; place < places; ++place) result[place] = plane(place) + index * columns;
    return result;
  }

  float* first;
  std::int64_t columns;
  std::int64_t stride;
};

struct ImageBatch {
  float* values;
  SampleShape shape;
  int padding = 0;
};

/// Tiles of `side` that cover a batch of images of `covered`.
struct Tiling {
  Tiling(int tile_side, const SampleShape& covered)
      : side(tile_side),
        across((covered.width + side - 1) / side),
        each(across * ((covered.height + side - 1) / side)) {}

  /// A square of `span` pixels at a tile's corner. Those outside the image are `outside`.
  Places square(const ImageBatch& images, std::int64_t tile, int span, float* outside) const {
    const SampleShape& shape = images.shape;
    const auto inside = static_cast<int>(tile % each);
    const int top = inside / across * side - images.padding;
    const int left = inside % across * side - images.padding;
    float* image = images.values + tile / each * shape.count();
    Places result;
    float** next = result.data();
    for (std::int64_t y = top; y < top + span; ++y) {
      for (std::int64_t x = left; x < left + span; ++x) {
        const bool real = y >= 0 && x >= 0 && y < shape.height && x < shape.width;
        *next++ = real ? image + (y * shape.width + x) * shape.channels : outside;
      }
    }
    return result;
  }

  std::int64_t products() const { return std::int64_t{each} * (side + 2) * (side + 2); }

  int side;
  int across;
  int each;
};

class WinogradConvolution final : public GemmConvolution {
 public:
  WinogradConvolution(MathKernels& math, const Node& node, Workspace& workspace)
      : GemmConvolution(math, node),
        workspace_(workspace),
        widest_(std::max(input_.channels, output_.channels)),
        // Narrow tiles stay in the cache. Wide ones must be many, for the filters to be worth
        // reading.
        block_(std::clamp<std::int64_t>(widest_, 48, 256) * omp_get_max_threads()),
        zeros_(allocate_host(sizeof(float) * widest_)) {
    constexpr std::size_t place_bytes = sizeof(float) * Places().size();
    workspace.weights.reserve(place_bytes * Planes::stride_for(output_.channels, input_.channels));
    workspace.activations.reserve(2 * place_bytes * Planes::stride_for(block_, widest_));
    workspace.lists.reserve(sizeof(float) * widest_ * omp_get_max_threads());
  }

 private:
  template <class Tiles>
  static constexpr int places = (Tiles::side + 2) * (Tiles::side + 2);

  Planes filters() const {
    return {workspace_.weights.as<float>(), output_.channels, input_.channels};
  }
  Planes tiles(int which, std::int64_t channels) const {
    const std::int64_t half = std::ssize(Places()) * Planes::stride_for(block_, widest_);
    return {workspace_.activations.as<float>() + which * half, block_, channels};
  }
  /// A pixel of each thread's own, which takes the results that lie outside the image.
  float* spare(int thread) const { return workspace_.lists.as<float>() + thread * widest_; }
  Places taps_of(float* weights, std::int64_t filter, bool flipped) const {
    Places taps;
    for (int tap = 0; tap < filter_taps; ++tap) {
      const int stored = flipped ? filter_taps - 1 - tap : tap;
      taps[tap] = weights + (filter * filter_taps + stored) * input_.channels;
    }
    return taps;
  }

  template <class Tiles>
  void transform_filters(const float* weights, bool flipped) const {
    parallel_for(output_.channels, places<Tiles> * input_.channels, [&](auto part) {
      for (std::int64_t filter = part.begin; filter < part.end; ++filter) {
        transform_square<Tiles::g, part.lanes>(
            taps_of(const_cast<float*>(weights), filter, flipped),
            filters().row(filter, places<Tiles>), input_.channels);
      }
    });
  }

  template <class Tiles>
  void restore_filters(float* weights) const {
    parallel_for(output_.channels, places<Tiles> * input_.channels, [&](auto part) {
      for (std::int64_t filter = part.begin; filter < part.end; ++filter) {
        transform_square<Tiles::g_transposed, part.lanes>(
            filters().row(filter, places<Tiles>), taps_of(weights, filter, false), input_.channels);
      }
    });
  }

  struct Block {
    const Tiling& tiling;
    std::int64_t first;
    std::int64_t count;
  };

  template <class Body>
  void for_each_block(const Tiling& tiling, int samples, const Body& body) const {
    const std::int64_t all = std::int64_t{samples} * tiling.each;
    const std::int64_t blocks = (all + block_ - 1) / block_;
    for (std::int64_t block = 0; block < blocks; ++block) {
      const std::int64_t first = all * block / blocks;
      body(Block{tiling, first, all * (block + 1) / blocks - first});
    }
  }

  template <const auto& M>
  void transform_tiles(const Block& block, const ImageBatch& images, const Planes& to) const {
    parallel_for(block.count, 36 * to.columns, [&](auto part) {
      for (std::int64_t tile = part.begin; tile < part.end; ++tile) {
        const Places from = block.tiling.square(images, block.first + tile, M[0].size(),
                                                reinterpret_cast<float*>(zeros_.get()));
        transform_square<M, part.lanes>(from, to.row(tile, M.size() * M.size()), to.columns);
      }
    });
  }

  template <class Tiles>
  void restore_tiles(const Block& block, const Planes& from, const ImageBatch& images) const {
    parallel_for(block.count, 36 * from.columns, [&](auto part) {
      for (std::int64_t tile = part.begin; tile < part.end; ++tile) {
        const Places to =
            block.tiling.square(images, block.first + tile, Tiles::side, spare(part.thread));
        transform_square<Tiles::a, part.lanes>(from.row(tile, places<Tiles>), to, from.columns);
      }
    });
  }

  /// The input's gradient is a convolution too: of the output's, with the filters flipped.
  template <class Tiles>
  void correlate(const Operands& operands, const ImageBatch& from, const ImageBatch& to,
                 bool backward) const {
    transform_filters<Tiles>(operands.parameters[0].address(), backward);
    const Planes inputs = tiles(0, from.shape.channels);
    const Planes outputs = tiles(1, to.shape.channels);
    for_each_block(Tiling(Tiles::side, to.shape), operands.samples, [&](const Block& block) {
      transform_tiles<Tiles::b>(block, from, inputs);
      for (int place = 0; place < places<Tiles>; ++place) {
        const Matrix weights{filters().plane(place), output_.channels, input_.channels};
        math_.gemm({inputs.plane(place), block.count, inputs.columns},
                   backward ? weights : weights.transpose(),
                   {outputs.plane(place), outputs.columns});
      }
      restore_tiles<Tiles>(block, outputs, to);
    });
  }

  ImageBatch padded_input(const Operands& operands) const {
    return {floats(operands.input()), input_, layer_.padding.width};
  }

  void convolve(const Operands& operands) override {
    correlate<SmallTiles>(operands, padded_input(operands), {floats(operands.output()), output_},
                          false);
  }

  void write_gradients(const Operands& operands) override {
    if (Tiling(LargeTiles::side, output_).products() <
        Tiling(SmallTiles::side, output_).products()) {
      write_gradients_with<LargeTiles>(operands);
    } else {
      write_gradients_with<SmallTiles>(operands);
    }
  }

  template <class Tiles>
  void write_gradients_with(const Operands& operands) const {
    const ImageBatch gradient{floats(operands.output_gradient()), output_};
    if (!operands.parameter_gradients[0].empty()) write_weight_gradient<Tiles>(operands, gradient);
    if (operands.input_gradient().empty()) return;
    correlate<Tiles>(operands, {gradient.values, output_, 2 - layer_.padding.width},
                     {floats(operands.input_gradient()), input_}, true);
  }

  template <class Tiles>
  void write_weight_gradient(const Operands& operands, const ImageBatch& gradient) const {
    const Planes inputs = tiles(0, input_.channels);
    const Planes outputs = tiles(1, output_.channels);
    for_each_block(Tiling(Tiles::side, output_), operands.samples, [&](const Block& block) {
      transform_tiles<Tiles::b>(block, padded_input(operands), inputs);
      transform_tiles<Tiles::a_transposed>(block, gradient, outputs);
      for (int place = 0; place < places<Tiles>; ++place) {
        math_.gemm(Matrix{outputs.plane(place), block.count, outputs.columns}.transpose(),
                   {inputs.plane(place), block.count, inputs.columns},
                   {filters().plane(place), inputs.columns, block.first > 0});
      }
    });
    restore_filters<Tiles>(operands.parameter_gradients[0].address());
  }

  Workspace& workspace_;
  std::int64_t widest_;
  std::int64_t block_;  ///< The tiles in a block.
  Allocation zeros_;
};

}  // namespace

bool suits_winograd(const Node& node) {
  const auto& layer = node.attributes<Convolution>();
  return layer.kernel.height == 3 && layer.kernel.width == 3 && layer.stride == 1 &&
         layer.padding.height == layer.padding.width && layer.padding.width <= 1 &&
         node.input.channels % widest_lanes == 0 && node.output.channels % widest_lanes == 0 &&
         node.output.height > 1 && node.output.width > 1;
}

std::unique_ptr<Operator> make_winograd_convolution(MathKernels& math, const Node& node,
                                                    Workspace& workspace) {
  return std::make_unique<WinogradConvolution>(math, node, workspace);
}

}  // namespace roundel::nn::cpu
