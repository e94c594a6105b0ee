// Ranks runs by their last validation, beside the settings in which they differ.
#pragma once

#include <string>
#include <vector>

#include "roundel/common/format.hpp"
#include "roundel/common/run_record.hpp"

namespace roundel::tool {

struct Ranking {
  std::string title;
  /// A heading, and then the runs from the best on. The second column has their letters.
  TextRows rows;
  std::string alignments;          ///< As text_table() takes them.
  std::vector<std::size_t> order;  ///< The index of the run in each row below the heading.
  /// The settings that differ, in a table of their own, if they are too wide for `rows`.
  TextRows settings_apart;
  std::vector<std::string> cautions;  ///< These sentences say which ranks do not compare.
};

/// Each run is ranked among those that have the same main score.
Ranking rank_runs(const std::vector<RunRecord>& runs);

}  // namespace roundel::tool
