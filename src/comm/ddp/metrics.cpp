#include "roundel/metrics.hpp"

#include <limits>

#include "comm/collectives/allgather_object.hpp"

namespace roundel {
namespace {

struct NamedMetric {
  std::string name;
  Metric metric;

  auto fields() { return std::tie(name, metric); }
};

}  // namespace

Metrics average_metrics(Context& context, const Metrics& mine) {
  std::vector<NamedMetric> listed;
  for (const auto& [name, metric] : mine) {
    if (!(metric.weight >= 0 && metric.weight <= std::numeric_limits<double>::max())) {
      throw UsageError("the weight of metric \"" + name + "\" is " + std::to_string(metric.weight) +
                       ", but must be finite and not negative");
    }
    listed.push_back({name, metric});
  }
  Metrics totals;
  for (const auto& of_rank : allgather_object(context, listed, "roundel::average_metrics")) {
    for (const auto& [name, metric] : of_rank) {
      Metric& total = totals.try_emplace(name, Metric{0, 0}).first->second;
      if (metric.weight > 0) total.value += metric.value * metric.weight;
      total.weight += metric.weight;
    }
  }
  for (auto& [name, total] : totals) {
    total.value =
        total.weight > 0 ? total.value / total.weight : std::numeric_limits<double>::quiet_NaN();
  }
  return totals;
}

}  // namespace roundel
