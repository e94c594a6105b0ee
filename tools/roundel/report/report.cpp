#include "roundel/report/report.hpp"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <system_error>

#include "base/map_each.hpp"
#include "data/formats/files.hpp"
#include "data/formats/strings.hpp"
#include "roundel/train/input_error.hpp"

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

TextRows changed_settings(const RunRecord& before, const RunRecord& after) {
  auto both = before.settings;
  both.insert(after.settings.begin(), after.settings.end());
  TextRows changed{{"setting", "A", "B"}};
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
  return changed.size() > 1 ? changed : TextRows{};
}

/// An earlier page is replaced, but a mistyped --out must not overwrite a model or a summary.
void write_page(const std::filesystem::path& path, const std::string& page) {
  std::error_code ignored;
  const bool exists = std::filesystem::exists(path, ignored);
  if (exists && !std::filesystem::is_regular_file(path, ignored)) {
    throw data::InputError(path, "is not a regular file. --out takes the name of the page");
  }
  const std::filesystem::path target = exists ? std::filesystem::canonical(path) : path;
  if (exists && std::filesystem::file_size(target) > 0 &&
      !data::lower_case(target.extension().string()).starts_with(".htm")) {
    throw data::InputError(path, "exists and is not an .html file, so it is not replaced");
  }
  try {
    data::write_atomically(target, {page});
  } catch (const std::system_error& error) {
    if (data::is_system_fault(error.code().value())) throw;
    throw data::InputError(path,
                           "cannot write: " + error.code().message() + ". Choose another --out");
  }
}

void print_comparison(const RunComparison& comparison, std::ostream& terminal) {
  terminal << "\nFrom A to B: " << comparison.sentences << "\n";
  if (!comparison.phases.empty()) {
    terminal << "\nPhases, as " << comparison.basis << ":\n"
             << text_table(comparison.phases, "<>>>");
  }
  if (!comparison.settings.empty()) {
    terminal << "\nSettings that differ:\n" << text_table(comparison.settings, "<<<");
  }
  terminal << "\n";
}

}  // namespace

RunComparison compare_runs(const RunRecord& before, const RunRecord& after) {
  RunComparison comparison;
  comparison.settings = changed_settings(before, after);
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

void run_report(const ReportArguments& arguments, std::ostream& terminal) {
  const std::vector<RunRecord> runs = map_each(arguments.folders, read_run);
  const bool compares = runs.size() == 2;
  const std::filesystem::path folder = runs.back().folder;
  const std::string out = !arguments.out.empty()
                              ? arguments.out
                              : (folder / (compares ? "comparison.html" : "report.html")).string();
  write_page(out, report_page(runs));

  for (const RunRecord& run : runs) {
    if (compares) terminal << (&run == &runs.front() ? "A is " : "B is ");
    const Metrics last = run.latest();
    terminal << escape_controls(run.folder) << ": ";
    if (last.step > 0) {
      terminal << counted(last.step, "step");
      if (std::isfinite(last.tokens_per_s)) {
        terminal << " at " << format_number(last.tokens_per_s) << " tokens/s";
      } else if (std::isfinite(last.samples_per_s)) {
        terminal << " at " << format_number(last.samples_per_s) << " samples/s";
      }
      terminal << "\n";
    } else {
      terminal << "no steps\n";
    }
    if (run.summary && !run.summary->learning_warning.empty()) {
      terminal << "  Warning: " << escape_controls(run.summary->learning_warning) << "\n";
    }
    if (run.summary && !run.summary->verdict.empty()) {
      terminal << "  Speed: " << escape_controls(run.summary->verdict) << "\n";
    }
    for (const std::string& note : run.notes) terminal << "  " << escape_controls(note) << "\n";
  }
  if (compares) print_comparison(compare_runs(runs[0], runs[1]), terminal);
  terminal << "Wrote " << escape_controls(out) << "\n";
}

}  // namespace roundel::tool
