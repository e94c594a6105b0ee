#include "roundel/report/report.hpp"

#include <filesystem>
#include <system_error>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "roundel/common/text_table.hpp"
#include "roundel/report/report_page.hpp"
#include "roundel/report/run_comparison.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {
namespace {

/// An earlier page is replaced, but a slip of the hand must not cost a model or a summary.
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
  if (comparison.splits) {
    terminal << "\nPhases, as " << comparison.splits->basis << ":\n"
             << text_table(phase_rows(*comparison.splits), "<>>>");
  }
  if (!comparison.settings.empty()) {
    terminal << "\nSettings that differ:\n" << text_table(setting_rows(comparison), "<<<");
  }
  terminal << "\n";
}

}  // namespace

void run_report(const ReportArguments& arguments, std::ostream& terminal) {
  std::vector<RunRecord> runs;
  runs.reserve(arguments.folders.size());
  for (const std::string& folder : arguments.folders) runs.push_back(read_run(folder));
  const bool compares = runs.size() == 2;
  const std::filesystem::path folder = runs.back().folder;
  const std::string out = !arguments.out.empty()
                              ? arguments.out
                              : (folder / (compares ? "comparison.html" : "report.html")).string();
  write_page(out, report_page(runs));

  for (const RunRecord& run : runs) {
    if (compares) terminal << (&run == &runs.front() ? "A is " : "B is ");
    const Measurement last = run.latest();
    terminal << printable(run.folder) << ": ";
    if (last.step > 0) {
      terminal << counted(last.step, "step") << " at " << figure(last.samples_per_s)
               << " samples/s\n";
    } else {
      terminal << "no steps\n";
    }
    if (run.summary && !run.summary->learning_warning.empty()) {
      terminal << "  Warning: " << printable(run.summary->learning_warning) << "\n";
    }
    if (run.summary && !run.summary->verdict.empty()) {
      terminal << "  Speed: " << printable(run.summary->verdict) << "\n";
    }
    for (const std::string& note : run.notes) terminal << "  " << printable(note) << "\n";
  }
  if (compares) print_comparison(compare_runs(runs[0], runs[1]), terminal);
  terminal << "Wrote " << printable(out) << "\n";
}

}  // namespace roundel::tool
