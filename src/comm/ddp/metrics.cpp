#include "roundel/metrics.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "base/wire.hpp"

namespace roundel {
namespace {

using MetricNames = std::vector<std::string>;

/// Collective. Hashes the names into slots, and adds to `known` those of the lowest rank in each
/// slot. Returns how many slots were used. Allreduces do this because, unlike messages up a tree,
/// they work while some ranks have joined.
std::size_t share_names(Context& context, const MetricNames& mine, std::size_t slots,
                        std::set<std::string>& known) {
  const std::string salt = std::to_string(known.size());
  std::map<std::size_t, MetricNames> by_slot;
  for (const std::string& name : mine) {
    if (known.contains(name)) continue;
    by_slot[std::hash<std::string>{}(salt + name) % slots].push_back(name);
  }
  // One minimum finds both that rank and the length of its names.
  constexpr std::uint64_t none = std::numeric_limits<std::uint64_t>::max();
  const auto rank = static_cast<std::uint64_t>(context.rank());
  std::vector<std::uint64_t> senders(slots, none);
  for (const auto& [slot, names] : by_slot) senders[slot] = rank << 32 | wire::encode(names).size();
  context.allreduce(senders, Reduction::min, "roundel::average_metrics senders");

  std::string bytes;
  std::vector<std::size_t> lengths;
  for (std::size_t slot = 0; slot < slots; ++slot) {
    if (senders[slot] == none) continue;
    lengths.push_back(senders[slot] & 0xFFFFFFFF);
    bytes += senders[slot] >> 32 == rank ? wire::encode(by_slot.at(slot))
                                         : std::string(lengths.back(), '\0');
  }
  if (lengths.empty()) return 0;
  context.allreduce(Tensor(bytes.data(), DataType::uint8, {std::ssize(bytes)}), Reduction::max,
                    "roundel::average_metrics names");
  std::string_view rest = bytes;
  for (const std::size_t length : lengths) {
    const auto names = wire::decode<MetricNames>(rest.substr(0, length));
    known.insert(names.begin(), names.end());
    rest.remove_prefix(length);
  }
  return lengths.size();
}

/// Collective. Returns the names that any rank has. It takes one allreduce if all have the same,
/// and otherwise their number grows as the logarithm of that of the names.
std::set<std::string> unite_names(Context& context, const MetricNames& mine) {
  // The ranks run one build of the library, so they share std::hash.
  const std::uint64_t hash = std::hash<std::string>{}(wire::encode(mine));
  std::array extremes{hash, ~hash};
  context.allreduce(extremes, Reduction::min, "roundel::average_metrics");
  if (extremes[0] == ~extremes[1]) return {mine.begin(), mine.end()};

  std::set<std::string> known;
  for (std::size_t used = 1; used > 0;) {
    used = share_names(context, mine, std::max<std::size_t>(64, 8 * used), known);
  }
  return known;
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
  const std::set<std::string> all_names = unite_names(context, names);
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
