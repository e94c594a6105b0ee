// The weights are packed a block at a time, which stays in the L2 cache while all rows pass by.
// A tile of 6 x 16 sums fills 12 of the 16 vector registers.
#include "nn/cpu/narrow_linear.hpp"

#include <algorithm>

#include "nn/cpu/operators.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace roundel::nn::cpu {

#if defined(__x86_64__)
namespace {

constexpr std::int64_t avx2_lanes = 8;
constexpr std::int64_t linear_tile_rows = 6;
constexpr std::int64_t panel_columns = 2 * avx2_lanes;
constexpr std::int64_t weight_block_side = 256;

/// Transposes 4 inputs of 8 features into a panel.
[[gnu::target("avx2")]] void pack_weights(const float* from, std::int64_t stride, float* to) {
  __m256 in[4];
  for (std::int64_t row = 0; row < 4; ++row) {
    in[row] = _mm256_loadu2_m128(from + (row + 4) * stride, from + row * stride);
  }
  const __m256 pairs[4] = {_mm256_unpacklo_ps(in[0], in[1]), _mm256_unpacklo_ps(in[2], in[3]),
                           _mm256_unpackhi_ps(in[0], in[1]), _mm256_unpackhi_ps(in[2], in[3])};
  for (std::int64_t row = 0; row < 4; row += 2) {
    _mm256_store_ps(to + row * panel_columns, _mm256_shuffle_ps(pairs[row], pairs[row + 1], 0x44));
    _mm256_store_ps(to + (row + 1) * panel_columns,
                    _mm256_shuffle_ps(pairs[row], pairs[row + 1], 0xEE));
  }
}

/// Cuts a block of features x inputs into dense panels of inputs x 16 features.
[[gnu::target("avx2")]] void pack_weight_block(const Matrix& block, float* packed) {
  for (std::int64_t feature = 0; feature < block.rows; feature += avx2_lanes) {
    const std::int64_t lane = feature % panel_columns;
    for (std::int64_t input = 0; input < block.columns; input += 4) {
      pack_weights(block.values + feature * block.stride + input, block.stride,
                   packed + (feature - lane) * block.columns + input * panel_columns + lane);
    }
  }
}

/// output = left x panels + addend, for the first rows of `left`.
struct LinearTiles {
  Matrix left;
  const float* panels;
  std::int64_t features;
  const float* addend;  ///< Null, the bias, or the output itself.
  std::int64_t addend_stride;
  float* output;
  std::int64_t output_stride;
};

/// `tiles` is a copy, because a vector's store could change anything that is not local.
template <int Rows = linear_tile_rows>
[[gnu::target("avx2,fma"), gnu::noinline]] void multiply_tiles(const LinearTiles tiles) {
  if constexpr (Rows > 1) {
    if (tiles.left.rows < Rows) return multiply_tiles<Rows - 1>(tiles);
  }
  const Matrix& left = tiles.left;
  const float* right = tiles.panels;
  for (std::int64_t first = 0; first < tiles.features; first += panel_columns) {
    __m256 sums[Rows][2];
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      sums[row][0] = sums[row][1] = _mm256_setzero_ps();
      __builtin_prefetch(tiles.output + row * tiles.output_stride + first, 1);
    }
    // Each tile brings one of the next rows into the cache.
    const std::int64_t later_row = std::min(Rows + first / panel_columns, left.rows - 1);
    const float* later = left.values + later_row * left.stride;
#pragma GCC unroll 4
    for (std::int64_t input = 0; input < left.columns; ++input, right += panel_columns) {
      __builtin_prefetch(later + input, 0, 2);
      const __m256 low = _mm256_load_ps(right);
      const __m256 high = _mm256_load_ps(right + avx2_lanes);
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        const __m256 factor = _mm256_set1_ps(left.values[row * left.stride + input]);
        sums[row][0] = _mm256_fmadd_ps(factor, low, sums[row][0]);
        sums[row][1] = _mm256_fmadd_ps(factor, high, sums[row][1]);
      }
    }
#pragma GCC unroll 12
    for (int vector = 0; vector < 2 * Rows; ++vector) {
      const std::int64_t row = vector / 2;
      const std::int64_t column = first + vector % 2 * avx2_lanes;
      __m256 sum = sums[row][vector % 2];
      if (tiles.addend != nullptr)
        sum += _mm256_loadu_ps(tiles.addend + row * tiles.addend_stride + column);
      _mm256_storeu_ps(tiles.output + row * tiles.output_stride + column, sum);
    }
  }
}

/// With fewer rows or more weights, oneDNN is as fast.
bool suits_narrow_linear(const Matrix& left, const Matrix& right) {
  const auto is_whole_panels = [](std::int64_t side) {
    return side >= 128 && side % panel_columns == 0;
  };
  return vector_lanes() == avx2_lanes && omp_get_max_threads() == 1 && !left.transposed &&
         right.transposed && left.rows >= 256 && is_whole_panels(right.rows) &&
         is_whole_panels(right.columns) && right.rows * right.columns <= 1 << 18;
}

}  // namespace

bool run_narrow_linear(const Matrix& left, const Matrix& right, const float* bias, float* output) {
  if (!suits_narrow_linear(left, right)) return false;
  thread_local const Allocation memory =
      allocate_host(sizeof(float) * weight_block_side * weight_block_side);
  auto* packed = reinterpret_cast<float*>(memory.get());
  const std::int64_t stride = right.columns;
  for (std::int64_t input = 0; input < left.columns; input += weight_block_side) {
    const std::int64_t inputs = std::min(weight_block_side, left.columns - input);
    for (std::int64_t feature = 0; feature < stride; feature += weight_block_side) {
      const std::int64_t features = std::min(weight_block_side, stride - feature);
      pack_weight_block(
          {right.values + feature * right.stride + input, features, inputs, right.stride}, packed);
      const float* own_bias = bias == nullptr ? nullptr : bias + feature;
      for (std::int64_t row = 0; row < left.rows; row += linear_tile_rows) {
        float* target = output + row * stride + feature;
        multiply_tiles(
            {{left.values + row * left.stride + input, left.rows - row, inputs, left.stride},
             packed,
             features,
             input > 0 ? target : own_bias,
             input > 0 ? stride : 0,
             target,
             stride});
      }
    }
  }
  return true;
}
#else
bool run_narrow_linear(const Matrix&, const Matrix&, const float*, float*) { return false; }
#endif

}  // namespace roundel::nn::cpu
