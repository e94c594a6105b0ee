// `roundel report`: writes a page about a run, or about how two runs differ.
#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace roundel::tool {

struct ReportArguments {
  std::vector<std::string> folders;  ///< One or two.
  std::string out;                   ///< Empty for a file in the last of them.
};

/// Throws InputError, and has then changed no file.
void run_report(const ReportArguments& arguments, std::ostream& terminal);

}  // namespace roundel::tool
