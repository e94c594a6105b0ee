#include "roundel/report/report.hpp"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <system_error>

#include "base/map_each.hpp"
#include "data/formats/files.hpp"
#include "data/formats/strings.hpp"
#include "roundel/report/comparison.hpp"
#include "roundel/report/ranking.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {
namespace {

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

void print_scores(const char* label, const Scores& scores, std::ostream& terminal) {
  std::string text;
  for (const ScoreKind& kind : score_kinds) {
    if (std::isnan(scores.*kind.field)) continue;
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", kind.name,
                        kind.format(scores.*kind.field));
  }
  if (!text.empty()) terminal << "  " << label << ": " << text << "\n";
}

void print_run(const RunRecord& run, const std::optional<Evaluation>& evaluation,
               std::ostream& terminal) {
  const Metrics last = run.latest();
  terminal << escape_controls(run.folder) << ": "
           << (last.step > 0 ? counted(last.step, "step") : "no steps");
  if (last.step > 0 && std::isfinite(last.tokens_per_s)) {
    terminal << " at " << format_number(last.tokens_per_s) << " tokens/s";
  } else if (last.step > 0 && std::isfinite(last.samples_per_s)) {
    terminal << " at " << format_number(last.samples_per_s) << " samples/s";
  }
  terminal << "\n";
  print_scores("Training", last.training, terminal);
  print_scores("Validation", last.validation, terminal);
  if (run.summary && !run.summary->learning_warning.empty()) {
    terminal << "  Warning: " << escape_controls(run.summary->learning_warning) << "\n";
  }
  if (run.summary && !run.summary->verdict.empty()) {
    terminal << "  Speed: " << escape_controls(run.summary->verdict) << "\n";
  }
  for (const std::string& note : run.notes) terminal << "  " << escape_controls(note) << "\n";
  if (const std::string advice = evaluation_advice(run, evaluation); !advice.empty()) {
    terminal << "  " << escape_controls(advice) << "\n";
  }
}

void print_settings(const TextRows& settings, std::ostream& terminal) {
  if (settings.empty()) return;
  terminal << "\nSettings that differ:\n"
           << text_table(settings, std::string(settings[0].size(), '<'));
}

void print_comparison(const std::vector<RunRecord>& runs, std::ostream& terminal) {
  const Ranking ranking = rank_runs(runs);
  terminal << "\n" << ranking.title << ":\n" << text_table(ranking.rows, ranking.alignments);
  for (const std::string& caution : ranking.cautions) {
    terminal << "  Caution: " << escape_controls(caution) << "\n";
  }
  if (runs.size() > 2) return print_settings(ranking.settings_apart, terminal);

  const RunComparison comparison = compare_runs(runs[0], runs[1]);
  terminal << "\nFrom A to B: " << comparison.sentences << "\n";
  if (!comparison.phases.empty()) {
    terminal << "\nPhases, as " << comparison.basis << ":\n"
             << text_table(comparison.phases, "<>>>");
  }
  print_settings(comparison.settings, terminal);
}

}  // namespace

void run_report(const ReportArguments& arguments, std::ostream& terminal) {
  const std::vector<RunRecord> runs = map_each(arguments.folders, read_run);
  const auto evaluations = map_each(arguments.folders, read_evaluation);
  const bool compares = runs.size() > 1;
  const std::filesystem::path folder = runs.back().folder;
  const std::string out = !arguments.out.empty()
                              ? arguments.out
                              : (folder / (compares ? "comparison.html" : "report.html")).string();
  write_page(out, report_page(runs, evaluations));

  for (std::size_t index = 0; index < runs.size(); ++index) {
    if (compares) terminal << run_letters(index) << " is ";
    print_run(runs[index], evaluations[index], terminal);
  }
  if (compares) print_comparison(runs, terminal);
  terminal << (compares ? "\n" : "") << "Wrote " << escape_controls(out) << "\n";
}

}  // namespace roundel::tool
