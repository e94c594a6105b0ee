#include "data/labels/label_columns.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <unordered_set>

#include "data/labels/class_names.hpp"
#include "data/labels/numbers.hpp"

namespace roundel::data {
namespace {

/// A majority decides, so that a slip in one cell is reported and does not hide its column. A
/// column with no values passes.
bool is_mostly(const LabelTable& table, std::size_t column, const auto& test) {
  std::int64_t balance = 0;
  const std::size_t step = table.samples() / 1000 + 1;
  for (std::size_t sample = 0; sample < table.samples(); sample += step) {
    const std::string_view cell = table.cell(sample, column);
    if (!cell.empty()) balance += test(cell) ? 1 : -1;
  }
  return balance >= 0;
}

bool holds_indicators(const LabelTable& table, std::size_t column) {
  return is_mostly(table, column,
                   [](auto cell) { return std::abs(indicator_value(cell).value_or(2)) <= 1; });
}

bool is_blank_column(const LabelTable& table, std::size_t column) {
  return std::ranges::all_of(table.cells_of(column), &std::string_view::empty);
}

bool is_index_column(const LabelTable& table, std::size_t column, LabelKind kind) {
  if (table.is_headed(column,
                      {"", "unnamed0", "unnamed01", "index", "idx", "id", "imageid", "no", "nr"})) {
    return !table.is_headed(column, {"no"}) || !holds_indicators(table, column);
  }
  if (column != table.columns()[0] || column > table.image_column()) return false;
  if (has_extension(table.path(), ".lst")) return true;
  std::unordered_set<std::int64_t> seen;
  for (const std::string_view cell : table.cells_of(column)) {
    const std::optional<std::int64_t> number = whole_number(cell);
    if (!number || !seen.insert(*number).second) return false;
  }
  // Whole targets may all differ too, but they do not run from 0 or 1 without a gap.
  const auto [lowest, highest] = std::ranges::minmax(seen);
  return !table.is_headed_as_label(column) &&
         (kind != LabelKind::numbers ||
          (lowest >= 0 && lowest <= 1 && highest - lowest < std::ssize(seen)));
}

bool names_splits(const LabelTable& table, std::size_t column) {
  constexpr std::string_view words[] = {"train", "training", "val", "valid", "validation", "test"};
  return !table.is_headed_as_label(column) && !is_blank_column(table, column) &&
         is_mostly(table, column,
                   [&](auto cell) { return std::ranges::count(words, lower_case(cell)) > 0; });
}

/// Keeps the columns that pass the test, unless none does.
void narrow_to(ColumnList& columns, const auto& test) {
  if (std::ranges::any_of(columns, test)) std::erase_if(columns, std::not_fn(test));
}

ColumnList named_label_columns(const LabelTable& table, const std::string& list) {
  constexpr const char* flag = "--label-columns";
  const auto has_this_heading = [&](std::size_t column) { return table.heading(column) == list; };
  const std::vector<std::string_view> names = std::ranges::any_of(table.columns(), has_this_heading)
                                                  ? std::vector<std::string_view>{list}
                                                  : split_list(list, ',');
  ColumnList columns;
  for (const std::string_view name : names) {
    const std::size_t dash = name.find('-');
    const auto first = to_number<std::size_t>(name.substr(0, dash));
    const auto last = to_number<std::size_t>(name.substr(dash + 1));
    if (table.find_column(name) || dash == std::string_view::npos || !first || !last) {
      columns.push_back(table.require_column(flag, name));
      continue;
    }
    for (const std::size_t end : {*first, *last}) table.require_column(flag, std::to_string(end));
    std::ranges::copy_if(table.columns(), std::back_inserter(columns), [&](std::size_t column) {
      return column + 1 >= *first && column < *last;
    });
  }
  if (columns.empty()) throw InputError(flag, "names no column");
  for (const std::size_t column : columns) {
    if (column != table.image_column() && std::ranges::count(columns, column) == 1) continue;
    throw InputError(flag, fmt::format("names column {} {}", table.describe({column}),
                                       column == table.image_column() ? "of images" : "twice"));
  }
  return columns;
}

/// Narrows the candidates down to those that suit the loss. Returns false if a choice remains.
bool narrow_by_kind(const LabelTable& table, LabelKind kind, ColumnList& columns) {
  const auto is_label = [&](std::size_t column) { return table.is_headed_as_label(column); };
  const auto is_numeric = [&](std::size_t column) {
    return !is_blank_column(table, column) &&
           is_mostly(table, column, [](auto cell) { return CellNumber(cell).is_number(); });
  };
  const auto is_indicator = [&](std::size_t column) { return holds_indicators(table, column); };
  if (kind == LabelKind::numbers) {
    narrow_to(columns, is_numeric);
    narrow_to(columns, is_label);
    return is_numeric(columns[0]) || columns.size() == 1;
  }
  narrow_to(columns, is_label);
  const auto indicators = std::ranges::count_if(columns, [&](std::size_t column) {
    return is_indicator(column) && !is_blank_column(table, column);
  });
  if (indicators > 1 && (kind == LabelKind::several_classes || indicators == std::ssize(columns))) {
    narrow_to(columns, is_indicator);
    return true;
  }
  narrow_to(columns, [&](std::size_t column) { return !is_blank_column(table, column); });
  return columns.size() == 1;
}

}  // namespace

ColumnList choose_label_columns(const LabelTable& table, const ReadOptions& options,
                                std::vector<std::string>& notes) {
  ColumnList others = table.columns();
  std::erase(others, table.image_column());
  if (others.empty()) {
    throw InputError(table.path(),
                     "has only one column, so it has no labels. Put a comma, a semicolon or a tab "
                     "between each image's name and its label");
  }
  for (const std::size_t column : ColumnList(others)) {
    if (others.size() == 1 || !names_splits(table, column)) continue;
    notes.push_back(
        fmt::format("{}: column {} names splits, but every row is read. Put the rows "
                    "for validation into a file of their own, for --val-data",
                    table.path(), table.describe({column})));
    std::erase(others, column);
  }
  if (options.label_columns) return named_label_columns(table, *options.label_columns);
  // Tiny ImageNet's file has no header, and a box after each class.
  if (fs::path(table.path()).filename() == "val_annotations.txt") return {others[0]};

  narrow_to(others, [&](auto column) { return !is_index_column(table, column, options.labels); });
  ColumnList chosen = others;
  if (!narrow_by_kind(table, options.labels, chosen)) {
    throw InputError(table.path(),
                     fmt::format("has several columns that may hold the labels: {}. Choose with "
                                 "--label-columns, by heading or number",
                                 table.describe(chosen)));
  }
  std::erase_if(others, [&](auto column) { return std::ranges::binary_search(chosen, column); });
  if (!others.empty()) {
    notes.push_back(
        fmt::format("{}: the labels are read from column {}, and not from {}. "
                    "--label-columns chooses others",
                    table.path(), table.describe(chosen), table.describe(others)));
  }
  return chosen;
}

}  // namespace roundel::data
