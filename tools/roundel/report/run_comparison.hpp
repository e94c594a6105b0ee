// How a second run differs from a first: in which phase of a step, and in which settings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "roundel/common/run_record.hpp"
#include "roundel/common/text_table.hpp"

namespace roundel::tool {

struct RunComparison {
  struct Splits {
    Split before, after;
    const char* basis;
  };
  struct Setting {
    std::string name, before, after;
  };

  std::string sentences;
  std::optional<Splits> splits;   ///< If both runs have one.
  std::vector<Setting> settings;  ///< Those that differ, of those that both runs recorded.
};

RunComparison compare_runs(const RunRecord& before, const RunRecord& after);

/// Each begins with a heading, which calls the runs A and B.
TextRows phase_rows(const RunComparison::Splits& splits);
TextRows setting_rows(const RunComparison& comparison);

}  // namespace roundel::tool
