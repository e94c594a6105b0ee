// Averages losses, accuracies and other means over the ranks, from one thread at a time.
#pragma once

#include <map>
#include <string>

#include "roundel/context.hpp"
#include "roundel/export.hpp"

namespace roundel {

struct Metric {
  double value = 0;
  /// What the value is a mean over, such as a number of samples. At 0 the value is ignored.
  double weight = 1;
};

using Metrics = std::map<std::string, Metric>;

/// Returns, for each name that any rank has, the weighted mean over the ranks that have it, and
/// their total weight. If that is 0 the mean is NaN. Every rank gets the same bits.
ROUNDEL_API Metrics average_metrics(Context& context, const Metrics& mine);

}  // namespace roundel
