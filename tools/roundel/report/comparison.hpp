// Finds the settings in which runs differ, and how the speed of one differs from another's.
#pragma once

#include <string>
#include <vector>

#include "roundel/common/format.hpp"
#include "roundel/common/run_record.hpp"

namespace roundel::tool {

/// Names the runs as a spreadsheet names its columns: A to Z, and then AA.
std::string run_letters(std::size_t index);

/// Returns a heading, and a row for each setting of which two runs recorded different values, with
/// a column for each run. The table is empty if there is no such setting.
TextRows differing_settings(const std::vector<const RunRecord*>& runs);

/// Says how a second run differs from a first. Each table is empty, or begins with a heading that
/// calls the runs A and B.
struct RunComparison {
  std::string sentences;
  TextRows phases;         ///< Phases are compared only if both runs have finished.
  const char* basis = "";  ///< This says whether their times are means or medians.
  TextRows settings;       ///< These differ, and both runs recorded them.
};

RunComparison compare_runs(const RunRecord& before, const RunRecord& after);

}  // namespace roundel::tool
