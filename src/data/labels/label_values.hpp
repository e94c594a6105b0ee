// Turns the cells of a label file's chosen columns into classes or targets.
#pragma once

#include "data/labels/label_file.hpp"
#include "data/labels/label_table.hpp"

namespace roundel::data {

/// Fills the labels, class names and targets, and adds to the notes. Throws InputError.
void read_label_values(const LabelTable& table, const ColumnList& columns, LabelKind kind,
                       LabelFile& file);

}  // namespace roundel::data
