// Adasum and PowerSGD as their papers state them, for all ranks at once and in long doubles.
#pragma once

#include <vector>

#include "comm/serial.hpp"

namespace roundel::testing {

Values serial_adasum(std::vector<Values> of_ranks);

/// One matrix, summed over the ranks.
class SerialPowerSgd {
 public:
  /// `first_right` has `rank` rows, each as long as one of the matrix.
  SerialPowerSgd(const Values& first_right, std::size_t rank);

  Values step(const std::vector<Values>& gradients);
  const Values& error_of(int rank) const { return errors_[rank]; }

 private:
  std::vector<Values> right_;
  std::vector<Values> errors_;
};

/// Allows an error of `share` of the largest value.
Expected roughly(Values values, long double share);

}  // namespace roundel::testing
