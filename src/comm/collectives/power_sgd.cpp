#include "comm/collectives/power_sgd.hpp"

#include <algorithm>

namespace roundel {
namespace {

LowRank matrix_of(const PowerSgd::Gradient& gradient, std::size_t rank) {
  const std::size_t count = element_count(gradient.shape);
  const std::size_t rows = gradient.shape.empty() || count == 0 ? 1 : gradient.shape[0];
  LowRank matrix{};
  matrix.rows = rows;
  matrix.columns = count / rows;
  matrix.rank = 2 * rank * (rows + matrix.columns) <= count ? rank : 0;
  matrix.gradient = gradient.values;
  return matrix;
}

Conversion conversion_of(const float* source, float* target, std::size_t count) {
  return {reinterpret_cast<const std::byte*>(source), reinterpret_cast<std::byte*>(target), count};
}

}  // namespace

PowerSgd::PowerSgd(Collectives& collectives, const std::vector<Gradient>& gradients, int rank)
    : collectives_(collectives) {
  for (const Gradient& gradient : gradients) matrices_.push_back(matrix_of(gradient, rank));
  Device& device = collectives.device();
  std::size_t bytes = 0;
  place(nullptr, bytes);
  memory_ = device.allocate(bytes);
  place(memory_.get(), bytes);
  device.fill(memory_.get(), bytes, 0, device.stream());
  for (const LowRank& matrix : matrices_) device.run(KeepRight{matrix});
  collectives.synchronise();
}

// Called first without memory, to count the bytes.
void PowerSgd::place(std::byte* memory, std::size_t& bytes) {
  bytes = 0;
  const auto take = [&]<class T>(T*& address, std::size_t count) {
    bytes = round_up(bytes, sizeof(T));
    if (memory != nullptr) address = reinterpret_cast<T*>(memory + bytes);
    bytes += count * sizeof(T);
  };
  for (LowRank& matrix : matrices_) {
    take(matrix.error, matrix.rank > 0 ? matrix.rows * matrix.columns : 0);
    take(matrix.kept_right, matrix.rank * matrix.columns);
  }
  state_count_ = bytes / sizeof(float);
  const Device& device = collectives_.device();
  std::size_t most_terms = 0;
  for (LowRank& matrix : matrices_) {
    take(matrix.left, matrix.rank * matrix.rows);
    take(matrix.right, matrix.rank * matrix.columns);
    take(matrix.triangle, matrix.rank * matrix.rank);
    // There are at least twice as many columns as directions, so the Gram matrix's doubles fit too.
    most_terms = std::max({most_terms, device.parts_for(matrix.columns) * matrix.rank * matrix.rows,
                           device.parts_for(matrix.rows) * matrix.rank * matrix.columns});
  }
  take(terms_, divide_up(most_terms, 2));
}

void PowerSgd::reduce(Reducer& reducer, std::span<const std::size_t> gradients,
                      const ReduceRule& rule) {
  Device& device = collectives_.device();
  auto* const terms = reinterpret_cast<float*>(terms_);
  factors_.clear();
  for (const std::size_t index : gradients) {
    const LowRank& matrix = matrices_[index];
    if (matrix.rank == 0) {
      factors_.push_back(
          conversion_of(matrix.gradient, matrix.gradient, matrix.rows * matrix.columns));
      continue;
    }
    const std::size_t parts = device.parts_for(matrix.columns);
    device.run(LeftParts{matrix, terms, parts});
    device.run(SumParts<float>{terms, matrix.left, matrix.rank * matrix.rows, parts});
    factors_.push_back(conversion_of(matrix.left, matrix.left, matrix.rank * matrix.rows));
  }
  reducer.allreduce(factors_, {rule});

  factors_.clear();
  for (const std::size_t index : gradients) {
    const LowRank& matrix = matrices_[index];
    if (matrix.rank == 0) continue;
    const std::size_t parts = device.parts_for(matrix.rows);
    device.run(GramParts{matrix, terms_, parts});
    device.run(SumParts<double>{terms_, matrix.triangle, matrix.rank * matrix.rank, parts});
    device.run(Cholesky{matrix});
    device.run(Orthonormalise{matrix});
    device.run(RightParts{matrix, terms, parts});
    device.run(SumParts<float>{terms, matrix.kept_right, matrix.rank * matrix.columns, parts});
    factors_.push_back(
        conversion_of(matrix.kept_right, matrix.right, matrix.rank * matrix.columns));
  }
  if (factors_.empty()) return;
  reducer.allreduce(factors_, {rule});

  for (const std::size_t index : gradients) {
    const LowRank& matrix = matrices_[index];
    if (matrix.rank == 0) continue;
    device.run(Rebuild{matrix});
    device.run(KeepRight{matrix});
  }
}

std::size_t PowerSgd::payload_bytes(std::span<const std::size_t> gradients) const {
  std::size_t count = 0;
  for (const std::size_t index : gradients) {
    const LowRank& matrix = matrices_[index];
    count += matrix.rank > 0 ? matrix.rank * (matrix.rows + matrix.columns)
                             : matrix.rows * matrix.columns;
  }
  return count * sizeof(float);
}

}  // namespace roundel
