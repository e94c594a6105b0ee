// The flags of `roundel report`.
#pragma once

#include "roundel/common/command.hpp"
#include "roundel/report/report.hpp"

namespace roundel::tool {

inline Action declare_report(CLI::App& flags) {
  const auto args = std::make_shared<ReportArguments>();
  flags.add_option("RUN_DIR", args->folders, "The --out of a run, or of two")
      ->expected(1, 2)
      ->required();
  flags.add_option("--out", args->out,
                   "Default: report.html in the run, or comparison.html in the second");
  return [args](const Invocation&) {
    run_report(*args, std::cout);
    return 0;
  };
}

}  // namespace roundel::tool
