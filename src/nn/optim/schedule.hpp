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

  /// Steps count from 0, and end before total_steps.
  double rate(std::int64_t step) const;
};

}  // namespace roundel::nn
