// PowerSGD (Vogels et al. 2019) on any device. A gradient matrix travels as two thin factors, found
// by one step of power iteration from the last step's. Both are linear in the matrix, so a plain
// allreduce combines them. Error feedback adds what a rank's factors miss to its next gradient.
#include <algorithm>

#include "comm/ddp/hooks/comm_hook.hpp"

namespace roundel {
namespace {

/// The matrix gets the rank 0, and travels whole, unless its factors would at least halve it.
LowRank matrix_of(const Tensor& gradient, std::size_t rank) {
  const std::size_t count = gradient.count();
  const std::size_t rows = gradient.shape().empty() || count == 0 ? 1 : gradient.shape()[0];
  LowRank matrix{};
  matrix.rows = rows;
  matrix.columns = count / rows;
  matrix.rank = 2 * rank * (rows + matrix.columns) <= count ? rank : 0;
  matrix.gradient = static_cast<float*>(gradient.data());
  return matrix;
}

Conversion conversion_of(const float* source, float* target, std::size_t count) {
  return {reinterpret_cast<const std::byte*>(source), reinterpret_cast<std::byte*>(target), count};
}

class PowerSgdHook final : public CommHook {
 public:
  PowerSgdHook(Collectives& collectives, std::span<const Tensor> gradients, int rank) {
    for (const Tensor& gradient : gradients) matrices_.push_back(matrix_of(gradient, rank));
    Device& device = collectives.device();
    const std::size_t bytes = lay_out(device, nullptr);
    memory_ = device.allocate(bytes);
    lay_out(device, memory_.get());
    device.fill(memory_.get(), bytes, 0, device.stream());
    for (const LowRank& matrix : matrices_) launch_kernel(device, KeepRight{matrix});
    collectives.synchronize();
  }

  void run(const HookCall& call) override {
    Device& device = call.collectives.device();
    const std::vector<std::size_t>& gradients = call.bucket->gradients;
    auto* const terms = reinterpret_cast<float*>(terms_);
    factors_.clear();
    for (const std::size_t index : gradients) {
      const LowRank& matrix = matrices_[index];
      if (matrix.rank == 0) {
        factors_.push_back(
            conversion_of(matrix.gradient, matrix.gradient, matrix.rows * matrix.columns));
        continue;
      }
      const std::size_t parts = partial_sum_count(device, matrix.columns);
      launch_kernel(device, LeftParts{matrix, terms, parts});
      launch_kernel(device, SumParts<float>{terms, matrix.left, matrix.rank * matrix.rows, parts});
      factors_.push_back(conversion_of(matrix.left, matrix.left, matrix.rank * matrix.rows));
    }
    call.reducer.allreduce(factors_, {call.plan.rule});

    factors_.clear();
    for (const std::size_t index : gradients) {
      const LowRank& matrix = matrices_[index];
      if (matrix.rank == 0) continue;
      const std::size_t parts = partial_sum_count(device, matrix.rows);
      launch_kernel(device, GramParts{matrix, terms_, parts});
      launch_kernel(device,
                    SumParts<double>{terms_, matrix.triangle, matrix.rank * matrix.rank, parts});
      launch_kernel(device, Cholesky{matrix});
      launch_kernel(device, Orthonormalise{matrix});
      launch_kernel(device, RightParts{matrix, terms, parts});
      launch_kernel(device,
                    SumParts<float>{terms, matrix.kept_right, matrix.rank * matrix.columns, parts});
      factors_.push_back(
          conversion_of(matrix.kept_right, matrix.right, matrix.rank * matrix.columns));
    }
    if (factors_.empty()) return;
    call.reducer.allreduce(factors_, {call.plan.rule});

    for (const std::size_t index : gradients) {
      const LowRank& matrix = matrices_[index];
      if (matrix.rank == 0) continue;
      launch_kernel(device, Rebuild{matrix});
      launch_kernel(device, KeepRight{matrix});
    }
  }

  std::size_t payload_bytes(std::size_t, std::span<const std::size_t> gradients) const override {
    std::size_t count = 0;
    for (const std::size_t index : gradients) {
      const LowRank& matrix = matrices_[index];
      count += matrix.rank > 0 ? matrix.rank * (matrix.rows + matrix.columns)
                               : matrix.rows * matrix.columns;
    }
    return count * sizeof(float);
  }

  /// Each matrix's error and then its kept factor, without gaps. Checkpoints rely on this order.
  std::span<float> state() const override {
    return {reinterpret_cast<float*>(memory_.get()), state_count_};
  }

 private:
  /// Points the matrices into `memory`, unless it is null, and returns the bytes that they need.
  std::size_t lay_out(const Device& device, std::byte* memory) {
    std::size_t bytes = 0;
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
    std::size_t max_terms = 0;
    for (LowRank& matrix : matrices_) {
      take(matrix.left, matrix.rank * matrix.rows);
      take(matrix.right, matrix.rank * matrix.columns);
      take(matrix.triangle, matrix.rank * matrix.rank);
      // There are at least twice as many columns as directions, so the Gram matrix's doubles fit.
      max_terms = std::max({max_terms,
                            partial_sum_count(device, matrix.columns) * matrix.rank * matrix.rows,
                            partial_sum_count(device, matrix.rows) * matrix.rank * matrix.columns});
    }
    take(terms_, divide_up(max_terms, 2));
    return bytes;
  }

  std::vector<LowRank> matrices_;
  Allocation memory_;
  std::size_t state_count_ = 0;
  double* terms_ = nullptr;  ///< Scratch memory for the parts of any one sum.
  std::vector<Conversion> factors_;
};

}  // namespace

HookPointer make_powersgd_hook(Collectives& collectives, std::span<const Tensor> gradients,
                               int rank) {
  return std::make_shared<PowerSgdHook>(collectives, gradients, rank);
}

}  // namespace roundel
