// `roundel report`: writes one self-contained HTML page about a run, or about how two runs differ.
#pragma once

#include <optional>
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

struct RunComparison {
  struct Phases {
    PhaseTimes before, after;
    const char* basis;
  };
  struct Setting {
    std::string name, before, after;
  };

  std::string sentences;
  std::optional<Phases> phases;   ///< Both runs must have finished for this.
  std::vector<Setting> settings;  ///< These differ, and both runs recorded them.
};

RunComparison compare_runs(const RunRecord& before, const RunRecord& after);

/// Each table begins with a heading, which calls the runs A and B.
TextRows phase_rows(const RunComparison::Phases& phases);
TextRows setting_rows(const RunComparison& comparison);

/// Returns the HTML for one run, or for two that are compared.
std::string report_page(const std::vector<RunRecord>& runs);

}  // namespace roundel::tool
