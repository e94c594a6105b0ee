#include "nn/optim/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numbers>

namespace roundel::nn {

double Schedule::rate(std::int64_t step) const {
  if (step < warmup_steps) {
    return peak_rate * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
  }
  if (kind == ScheduleKind::cosine) {
    const double progress = step >= total_steps
                                ? 1
                                : static_cast<double>(step - warmup_steps) /
                                      static_cast<double>(total_steps - warmup_steps);
    return min_rate + (peak_rate - min_rate) * 0.5 * (1 + std::cos(std::numbers::pi * progress));
  }
  double current = peak_rate;
  if (kind == ScheduleKind::step) {
    // The usual ImageNet recipe: a tenth after 30, 60 and 80 of 90 epochs.
    for (const int ninths : {3, 6, 8}) {
      if (9 * step >= ninths * total_steps) current *= 0.1;
    }
  }
  return std::max(current, min_rate);
}

}  // namespace roundel::nn
