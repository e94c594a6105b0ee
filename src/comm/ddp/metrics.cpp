#include "roundel/metrics.hpp"

#include <array>
#include <limits>
#include <set>
#include <vector>

#include "base/wire.hpp"

namespace roundel {
namespace {

using MetricNames = std::vector<std::string>;

/// Collective. Returns the names that any rank has. It takes one allreduce if all have the same,
/// and otherwise the lowest rank with names that are still unknown broadcasts them, until there is
/// none.
std::set<std::string> unite_names(Context& context, MetricNames mine) {
  // The ranks run one build of the library, so they share std::hash.
  const std::uint64_t hash = std::hash<std::string>{}(wire::encode(mine));
  std::array extremes{hash, ~hash};
  context.allreduce(extremes, Reduction::min, "roundel::average_metrics");
  if (extremes[0] == ~extremes[1]) return {mine.begin(), mine.end()};

  for (std::set<std::string> known;;) {
    std::erase_if(mine, [&](const std::string& name) { return known.contains(name); });
    std::string bytes = wire::encode(mine);
    // One minimum finds both that rank and the length of its names.
    constexpr std::uint64_t none = std::numeric_limits<std::uint64_t>::max();
    std::array first{
        mine.empty() ? none : static_cast<std::uint64_t>(context.rank()) << 32 | bytes.size()};
    context.allreduce(first, Reduction::min, "roundel::average_metrics sender");
    if (first[0] == none) return known;
    bytes.resize(first[0] & 0xFFFFFFFF);
    context.broadcast(Tensor(bytes.data(), DataType::uint8, {std::ssize(bytes)}),
                      static_cast<int>(first[0] >> 32), "roundel::average_metrics names");
    for (std::string& name : wire::decode<MetricNames>(bytes)) known.insert(std::move(name));
  }
}

}  // namespace

Metrics average_metrics(Context& context, const Metrics& mine) {
  MetricNames names;
  for (const auto& [name, metric] : mine) {
    if (!(metric.weight >= 0 && metric.weight <= std::numeric_limits<double>::max())) {
      throw UsageError("the weight of metric \"" + name + "\" is " + std::to_string(metric.weight) +
                       ", but must be finite and not negative");
    }
    names.push_back(name);
  }
  const std::set<std::string> all_names = unite_names(context, std::move(names));
  std::vector<double> sums;
  for (const std::string& name : all_names) {
    const auto found = mine.find(name);
    const bool counts = found != mine.end() && found->second.weight > 0;
    const Metric metric = counts ? found->second : Metric{0, 0};
    sums.insert(sums.end(), {metric.value * metric.weight, metric.weight});
  }
  if (!sums.empty()) context.allreduce(sums, Reduction::sum, "roundel::average_metrics sums");

  Metrics means;
  for (const std::string& name : all_names) {
    const double sum = sums[2 * means.size()];
    const double weight = sums[2 * means.size() + 1];
    means[name] = {weight > 0 ? sum / weight : std::numeric_limits<double>::quiet_NaN(), weight};
  }
  return means;
}

}  // namespace roundel
