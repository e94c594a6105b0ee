// The layout of a label file: its header, its rows of data, and the column that names the images.
// Failures are InputErrors.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/table.hpp"
#include "data/formats/text_file.hpp"
#include "data/labels/image_finder.hpp"

namespace roundel::data {

using ColumnList = std::vector<std::size_t>;

/// A sample is a row of data. Samples count from 0, without titles, headers and empty rows.
class LabelTable {
 public:
  LabelTable(std::string path, const ReadOptions& options, ImageFinder& finder);

  const std::string& path() const { return path_; }
  char separator() const { return table_.separator(); }
  /// The names of the images are relative to this folder.
  const fs::path& image_folder() const { return image_folder_; }
  std::size_t image_column() const { return image_column_; }
  /// Returns the columns that have a heading or any data.
  const ColumnList& columns() const { return columns_; }

  std::size_t samples() const { return rows_.size(); }
  std::string_view cell(std::size_t sample, std::size_t column) const {
    return table_.cell(rows_[sample], column);
  }
  std::vector<std::string_view> cells_of(std::size_t column) const;
  /// Returns the sample's row as an editor numbers it.
  std::int64_t row_number(std::size_t sample) const { return table_.line(rows_[sample]); }

  bool has_header() const { return header_.has_value(); }
  std::string_view heading(std::size_t column) const {
    return header_ ? table_.cell(*header_, column) : "";
  }
  /// Returns whether the heading is one of these words, whatever its case, spaces and underscores.
  bool is_headed(std::size_t column, std::initializer_list<std::string_view> words) const;
  /// Returns whether the heading is a word such as "label" or "class".
  bool is_headed_as_label(std::size_t column) const;
  /// Returns whether the header could as well be a row whose image is missing.
  bool has_doubtful_header() const;
  /// Returns the column that has this heading, or else this number from 1.
  std::optional<std::size_t> find_column(std::string_view name) const;
  /// Does the same, but throws an error that names `flag` and lists the columns.
  std::size_t require_column(const char* flag, std::string_view name) const;
  /// Lists columns by number and heading, or by number and first cell.
  std::string describe(const ColumnList& columns) const;

 private:
  void find_header(const std::vector<std::size_t>& hits, const ReadOptions& options,
                   ImageFinder& finder);
  bool is_like_data(std::size_t row, std::size_t first_data_row) const;
  void collect_rows();
  void choose_image_column(const std::vector<std::size_t>& hits);

  std::string path_;
  Table table_;
  fs::path image_folder_;
  std::optional<std::size_t> header_;
  std::size_t first_row_ = 0;
  std::vector<std::size_t> rows_;
  ColumnList columns_;
  std::size_t image_column_ = 0;
};

/// Counts the rows that have one kind of fault, so that one message can name the first and say how
/// many there are.
class RowFaults {
 public:
  explicit RowFaults(const LabelTable& table) : table_(table) {}

  /// `describe` returns the words that follow "row N". It is called for the first fault only.
  void add(std::size_t sample, const auto& describe) {
    const std::string row = std::to_string(table_.row_number(sample));
    if (rows_.empty()) first_ = describe();
    if (rows_.empty() || rows_.back() != row) rows_.push_back(row);
  }
  bool empty() const { return rows_.empty(); }
  /// `kind` follows "3 of 90 rows", as in "with no label".
  std::string message(std::string_view kind) const;
  void throw_if_any(std::string_view kind, std::string_view advice) const;

 private:
  const LabelTable& table_;
  std::string first_;
  std::vector<std::string> rows_;
};

}  // namespace roundel::data
