// PowerSGD (Vogels et al. 2019) on any device. A gradient matrix travels as two thin factors, found
// by one step of power iteration from the last step's. Both are linear in the matrix, so a plain
// allreduce combines them. What a rank's factors miss is its error, which joins its next gradient.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "comm/collectives/reducer.hpp"

namespace roundel {

/// The state of one set of gradients. For the driving thread, except for the const methods.
class PowerSgd {
 public:
  static constexpr int most_rank = 32;

  struct Gradient {
    float* values;
    Shape shape;
  };

  /// Collective. Ready for use when it returns.
  PowerSgd(Collectives& collectives, const std::vector<Gradient>& gradients, int rank);

  /// Replaces those gradients with their reduction. `rule` is a float32 sum or average.
  void reduce(Reducer& reducer, std::span<const std::size_t> gradients, const ReduceRule& rule);

  /// What a rank contributes for them.
  std::size_t payload_bytes(std::span<const std::size_t> gradients) const;
  /// Each matrix's error and then its kept factor, without gaps. Checkpoints rely on this order.
  std::span<float> state() const { return {reinterpret_cast<float*>(memory_.get()), state_count_}; }

 private:
  void place(std::byte* memory, std::size_t& bytes);

  Collectives& collectives_;
  std::vector<LowRank> matrices_;  ///< Of rank 0 for a gradient that travels whole.
  Allocation memory_;
  std::size_t state_count_ = 0;
  double* terms_ = nullptr;  ///< Room for the parts of any one sum.
  std::vector<Conversion> factors_;
};

}  // namespace roundel
