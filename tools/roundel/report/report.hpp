// `roundel report`: writes one self-contained HTML page about a run, or about how several differ.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "roundel/common/run_record.hpp"
#include "roundel/report/evaluation.hpp"

namespace roundel::tool {

struct ReportArguments {
  std::vector<std::string> folders;
  std::string out;  ///< If this is empty, the page goes into the last folder.
};

/// Throws InputError, and has then changed no file.
void run_report(const ReportArguments& arguments, std::ostream& terminal);

/// Returns the HTML for one run, or for several that are compared. `evaluations` has an entry for
/// each run.
std::string report_page(const std::vector<RunRecord>& runs,
                        const std::vector<std::optional<Evaluation>>& evaluations);

}  // namespace roundel::tool
