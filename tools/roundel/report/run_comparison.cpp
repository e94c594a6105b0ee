#include "roundel/report/run_comparison.hpp"

#include <fmt/core.h>

#include <cmath>

#include "roundel/common/wording.hpp"

namespace roundel::tool {
namespace {

std::optional<RunComparison::Splits> like_splits(const RunRecord& before, const RunRecord& after) {
  if (!before.summary || !after.summary) return std::nullopt;
  // Means are never set against medians.
  const bool by_rank = !before.summary->by_rank.empty() && !after.summary->by_rank.empty();
  const auto first = by_rank ? before.summary->mean_split() : before.summary->median_split;
  const auto second = by_rank ? after.summary->mean_split() : after.summary->median_split;
  if (!first || !second) return std::nullopt;
  return {{*first, *second, by_rank ? "means over steps and ranks" : "medians of rank 0"}};
}

std::string describe_throughput(double before, double after) {
  if (!(before > 0 && after > 0)) return "";
  return fmt::format("Throughput went from {} to {} samples/s ({:+.1f}%). ", figure(before),
                     figure(after), 100 * (after / before - 1));
}

std::string describe_phases(const RunComparison::Splits& splits) {
  const auto change = [&](std::size_t phase) { return splits.after[phase] - splits.before[phase]; };
  std::size_t most = 0;
  for (std::size_t phase = 1; phase < phase_names.size(); ++phase) {
    if (std::abs(change(phase)) > std::abs(change(most))) most = phase;
  }
  const double share = change(most) / total_of(splits.before);
  if (std::abs(share) < 0.01) return "No phase changed by as much as 1% of a step.";
  return fmt::format(
      "The phase that changed most is {}: {} ms a step, from {} to {} ms, which is "
      "{:+.1f}% of the first run's step.",
      phase_names[most], signed_figure(change(most)), figure(splits.before[most]),
      figure(splits.after[most]), 100 * share);
}

std::vector<RunComparison::Setting> changed_settings(const RunRecord& before,
                                                     const RunRecord& after) {
  auto both = before.settings;
  both.insert(after.settings.begin(), after.settings.end());
  std::vector<RunComparison::Setting> changed;
  for (const auto& entry : both) {
    const std::string& name = entry.first;
    const auto value = [&](const RunRecord& run) -> std::optional<std::string> {
      if (run.settings.contains(name)) return run.setting(name);
      if (name.starts_with("--") && run.has_flags) return "not given";
      return std::nullopt;
    };
    const auto first = value(before), second = value(after);
    if (first && second && *first != *second) changed.push_back({name, *first, *second});
  }
  return changed;
}

}  // namespace

RunComparison compare_runs(const RunRecord& before, const RunRecord& after) {
  RunComparison comparison;
  comparison.splits = like_splits(before, after);
  comparison.settings = changed_settings(before, after);
  comparison.sentences =
      describe_throughput(before.latest().samples_per_s, after.latest().samples_per_s) +
      (comparison.splits
           ? describe_phases(*comparison.splits)
           : "Phases can be compared only when both runs have made steps and finished.");
  if (comparison.settings.empty())
    comparison.sentences += " No setting that both recorded differs.";
  return comparison;
}

TextRows setting_rows(const RunComparison& comparison) {
  TextRows rows{{"setting", "A", "B"}};
  for (const auto& [name, before, after] : comparison.settings) {
    rows.push_back({name, before, after});
  }
  return rows;
}

TextRows phase_rows(const RunComparison::Splits& splits) {
  TextRows rows{{"ms a step", "A", "B", "change"}};
  const auto add = [&](const char* name, double before, double after) {
    rows.push_back({name, fmt::format("{:.2f}", before), fmt::format("{:.2f}", after),
                    fmt::format("{:+.2f}", after - before)});
  };
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    add(phase_names[phase], splits.before[phase], splits.after[phase]);
  }
  add("total", total_of(splits.before), total_of(splits.after));
  return rows;
}

}  // namespace roundel::tool
