// The transforms of Winograd's minimal filtering for 3x3 filters (Lavin and Gray 2015). With a
// filter g and a tile d of the input, a tile of the output is
//
//   A ((G g G') * (B d B')) A'
//
// where * multiplies element by element. The filter's gradient comes from the transposes of A and
// G.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace roundel::nn::cpu {

template <std::size_t Rows, std::size_t Columns>
using Coefficients = std::array<std::array<float, Columns>, Rows>;

template <std::size_t Rows, std::size_t Columns>
constexpr Coefficients<Columns, Rows> transposed(const Coefficients<Rows, Columns>& matrix) {
  Coefficients<Columns, Rows> result{};
  for (std::size_t index = 0; index < Rows * Columns; ++index) {
    result[index % Columns][index / Columns] = matrix[index / Columns][index % Columns];
  }
  return result;
}

/// From the points 0, 1, -1 and infinity. It rounds no worse than a plain sum of products.
struct SmallTiles {
  static constexpr int side = 2;
  static constexpr Coefficients<4, 4> b{
      {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}};
  static constexpr Coefficients<4, 3> g{{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
  static constexpr Coefficients<2, 4> a{{{1, 1, 1, 0}, {0, 1, -1, -1}}};
  static constexpr auto g_transposed = transposed(g);
  static constexpr auto a_transposed = transposed(a);
};

/// From the points 0, 1, -1, 2, -2 and infinity. It loses about a digit.
struct LargeTiles {
  static constexpr int side = 4;
  static constexpr Coefficients<6, 6> b{{{4, 0, -5, 0, 1, 0},
                                         {0, -4, -4, 1, 1, 0},
                                         {0, 4, -4, -1, 1, 0},
                                         {0, -2, -1, 2, 1, 0},
                                         {0, 2, -1, -2, 1, 0},
                                         {0, 4, 0, -5, 0, 1}}};
  static constexpr Coefficients<6, 3> g{{{1.0F / 4, 0, 0},
                                         {-1.0F / 6, -1.0F / 6, -1.0F / 6},
                                         {-1.0F / 6, 1.0F / 6, -1.0F / 6},
                                         {1.0F / 24, 1.0F / 12, 1.0F / 6},
                                         {1.0F / 24, -1.0F / 12, 1.0F / 6},
                                         {0, 0, 1}}};
  static constexpr Coefficients<4, 6> a{
      {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}};
  static constexpr auto g_transposed = transposed(g);
  static constexpr auto a_transposed = transposed(a);
};

/// The channels of each place of a square, row by row.
using Places = std::array<float*, 36>;

/// Once the loops are unrolled, coefficients of 0 and 1 cost nothing.
template <const auto& M, class Vector, std::size_t Outputs, std::size_t Inputs>
void apply_coefficients(const Vector (&inputs)[Inputs], Vector (&outputs)[Outputs]) {
#pragma GCC unroll 6
  for (std::size_t row = 0; row < Outputs; ++row) {
    outputs[row] = -Vector{};  // Adding to -0 changes no number, so that addition goes too.
#pragma GCC unroll 6
    for (std::size_t column = 0; column < Inputs; ++column) {
      if (M[row][column] != 0) outputs[row] += M[row][column] * inputs[column];
    }
  }
}

/// M x M' for each channel of a square x. `channels` is a multiple of Lanes.
template <const auto& M, int Lanes>
void transform_square(const Places& from, const Places& to, std::int64_t channels) {
  // NOLINTNEXTLINE(modernize-use-using): GCC ignores the attribute on an alias in a template.
  typedef float Vector [[gnu::vector_size(sizeof(float) * Lanes)]];
  constexpr std::size_t outputs = M.size();
  constexpr std::size_t inputs = M[0].size();
  for (std::int64_t channel = 0; channel < channels; channel += Lanes) {
    Vector halfway[outputs][inputs];
    Vector line[inputs];
    Vector result[outputs];
    for (std::size_t column = 0; column < inputs; ++column) {
      for (std::size_t row = 0; row < inputs; ++row) {
        std::memcpy(&line[row], from[row * inputs + column] + channel, sizeof(Vector));
      }
      apply_coefficients<M>(line, result);
      for (std::size_t row = 0; row < outputs; ++row) halfway[row][column] = result[row];
    }
    for (std::size_t row = 0; row < outputs; ++row) {
      apply_coefficients<M>(halfway[row], result);
      for (std::size_t column = 0; column < outputs; ++column) {
        std::memcpy(to[row * outputs + column] + channel, &result[column], sizeof(Vector));
      }
    }
  }
}

}  // namespace roundel::nn::cpu
