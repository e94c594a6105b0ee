// The learning rate as a function of the step.
#pragma once

#include <cstdint>

#include "roundel/train/recipe.hpp"

namespace roundel::nn {

struct Schedule {
  ScheduleKind kind = ScheduleKind::constant;
  double peak_rate = 0;
  std::int64_t warmup_steps = 0;
  std::int64_t total_steps = 1;
  double min_rate = 0;  ///< The decay ends here.

  /// Steps count from 0. From total_steps on, the rate stays where the decay ends.
  double rate(std::int64_t step) const;
};

}  // namespace roundel::nn
