// Chooses the columns of a label file that hold the labels or targets.
#pragma once

#include "data/labels/label_table.hpp"

namespace roundel::data {

/// Returns at least one column, and adds a note if it had to choose. Throws InputError.
ColumnList choose_label_columns(const LabelTable& table, const ReadOptions& options,
                                std::vector<std::string>& notes);

}  // namespace roundel::data
