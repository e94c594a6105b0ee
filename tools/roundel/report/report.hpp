// `roundel report`: writes one self-contained HTML page about a run, or about how two runs differ.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "roundel/common/format.hpp"
#include "roundel/common/run_record.hpp"

namespace roundel::tool {

struct ReportArguments {
  std::vector<std::string> folders;  ///< There are one or two.
  std::string out;                   ///< If this is empty, the page goes into the last folder.
};

/// Throws InputError, and has then changed no file.
void run_report(const ReportArguments& arguments, std::ostream& terminal);

/// Says how a second run differs from a first. Each table is empty, or begins with a heading that
/// calls the runs A and B.
struct RunComparison {
  std::string sentences;
  TextRows phases;         ///< Phases are compared only if both runs have finished.
  const char* basis = "";  ///< This says whether their times are means or medians.
  TextRows settings;       ///< These differ, and both runs recorded them.
};

RunComparison compare_runs(const RunRecord& before, const RunRecord& after);

/// Returns the HTML for one run, or for two that are compared.
std::string report_page(const std::vector<RunRecord>& runs);

}  // namespace roundel::tool
