#include "roundel/report/comparison.hpp"

#include <fmt/core.h>

#include <cmath>
#include <set>

namespace roundel::tool {
namespace {

struct PhaseChange {
  PhaseTimes before, after;
  const char* basis;
};

std::optional<PhaseChange> comparable_phases(const RunRecord& before, const RunRecord& after) {
  if (!before.summary || !after.summary) return std::nullopt;
  // Compare means with means, or else medians with medians.
  const bool by_rank = !before.summary->by_rank.empty() && !after.summary->by_rank.empty();
  const auto first = by_rank ? before.summary->mean_phases() : before.summary->median_phases;
  const auto second = by_rank ? after.summary->mean_phases() : after.summary->median_phases;
  if (!first || !second) return std::nullopt;
  return {{*first, *second, by_rank ? "means over steps and ranks" : "medians of rank 0"}};
}

std::string describe_throughput(double before, double after) {
  if (!(before > 0 && after > 0)) return "";
  return fmt::format("Throughput went from {} to {} samples/s ({:+.1f}%). ", format_number(before),
                     format_number(after), 100 * (after / before - 1));
}

std::string describe_phases(const PhaseChange& phases) {
  const auto change = [&](std::size_t phase) { return phases.after[phase] - phases.before[phase]; };
  std::size_t largest = 0;
  for (std::size_t phase = 1; phase < phase_names.size(); ++phase) {
    if (std::abs(change(phase)) > std::abs(change(largest))) largest = phase;
  }
  const double share = change(largest) / total_of(phases.before);
  if (std::abs(share) < 0.01) return "No phase changed by as much as 1% of a step.";
  return fmt::format(
      "The phase that changed most is {}: {}{} ms a step, from {} to {} ms, which is "
      "{:+.1f}% of the first run's step.",
      phase_names[largest], change(largest) > 0 ? "+" : "", format_number(change(largest)),
      format_number(phases.before[largest]), format_number(phases.after[largest]), 100 * share);
}

TextRows phase_rows(const PhaseChange& phases) {
  TextRows rows{{"ms a step", "A", "B", "change"}};
  const auto add = [&](const char* name, double before, double after) {
    rows.push_back({name, fmt::format("{:.2f}", before), fmt::format("{:.2f}", after),
                    fmt::format("{:+.2f}", after - before)});
  };
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    add(phase_names[phase], phases.before[phase], phases.after[phase]);
  }
  add("total", total_of(phases.before), total_of(phases.after));
  return rows;
}

std::optional<std::string> recorded_setting(const RunRecord& run, const std::string& name) {
  if (run.settings.contains(name)) return run.setting(name);
  if (name.starts_with("--") && run.has_flags) return "not given";
  return std::nullopt;
}

}  // namespace

std::string run_letters(std::size_t index) {
  std::string letters;
  for (std::size_t rest = index + 1; rest > 0; rest = (rest - 1) / 26) {
    letters.insert(0, 1, static_cast<char>('A' + (rest - 1) % 26));
  }
  return letters;
}

TextRows differing_settings(const std::vector<const RunRecord*>& runs) {
  TextRows rows{{"setting"}};
  std::set<std::string> names;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    rows[0].push_back(run_letters(index));
    for (const auto& entry : runs[index]->settings) names.insert(entry.first);
  }
  for (const std::string& name : names) {
    std::vector row{name};
    std::set<std::string> values;
    for (const RunRecord* run : runs) {
      const std::optional<std::string> value = recorded_setting(*run, name);
      if (value) values.insert(*value);
      row.push_back(value.value_or("unknown"));
    }
    if (values.size() > 1) rows.push_back(std::move(row));
  }
  return rows.size() > 1 ? rows : TextRows{};
}

RunComparison compare_runs(const RunRecord& before, const RunRecord& after) {
  RunComparison comparison;
  comparison.settings = differing_settings({&before, &after});
  comparison.sentences =
      describe_throughput(before.latest().samples_per_s, after.latest().samples_per_s);
  if (const auto phases = comparable_phases(before, after)) {
    comparison.phases = phase_rows(*phases);
    comparison.basis = phases->basis;
    comparison.sentences += describe_phases(*phases);
  } else {
    comparison.sentences +=
        "Phases can be compared only when both runs have made steps and finished.";
  }
  if (comparison.settings.empty())
    comparison.sentences += " No setting that both recorded differs.";
  return comparison;
}

}  // namespace roundel::tool
