#include "data/labels/label_values.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <memory>
#include <set>

#include "data/labels/class_names.hpp"
#include "data/labels/numbers.hpp"

namespace roundel::data {
namespace {

constexpr std::size_t max_targets = std::size_t{1} << 30;

/// Class names hold commas and spaces too. But the items of lists are fewer than the lists, and
/// some of them also stand alone. Returns such a list, if there is one.
std::optional<std::string_view> find_list_among(const std::vector<std::string>& names) {
  const std::vector<std::string_view> lists(names.begin(), names.end());
  const char separator = list_separator(lists);
  std::set<std::string_view> items;
  std::set<std::string_view> alone;
  std::size_t mentions = 0;
  for (const std::string_view list : lists) {
    const std::vector<std::string_view> own = split_list(list, separator);
    items.insert(own.begin(), own.end());
    mentions += own.size();
    if (own.size() == 1) alone.insert(own[0]);
  }
  for (const std::string_view list : lists) {
    const std::vector<std::string_view> own = split_list(list, separator);
    if (own.size() < 2) continue;
    const auto known = std::ranges::count_if(own, [&](auto item) { return alone.contains(item); });
    const bool is_list = list.starts_with('[') ? true
                         : separator == ' '
                             ? known == std::ssize(own) && items.size() < lists.size()
                         : separator == ',' ? known > 0 && items.size() <= lists.size()
                                            : mentions > items.size();
    if (is_list) return list;
  }
  return std::nullopt;
}

/// Makes names equal that differ in case, width or punctuation, as "Sea_lion" and "sea lion." do.
std::string loose_spelling(const std::string& name) {
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(name.c_str())), std::free);
  std::string key = folded ? reinterpret_cast<const char*>(folded.get()) : name;
  if (CellNumber(key).is_number()) return key;
  std::erase_if(key, [](char letter) {
    return std::string_view(" ._").find(letter) != std::string_view::npos;
  });
  return key;
}

class ValueReader {
 public:
  ValueReader(const LabelTable& table, const ColumnList& columns, LabelFile& file)
      : table_(table), columns_(columns), file_(file) {}

  void read_one_class() {
    if (columns_.size() > 1) return read_one_hot();
    refuse_empty_cells("Fill in the label, or remove the row");
    const std::vector<std::string_view> cells = table_.cells_of(columns_[0]);
    adopt(number_classes(table_.path(), cells));
    check_for_measurements();
    if (const auto list = find_list_among(file_.class_names)) {
      refuse(
          fmt::format("looks like lists of classes, such as {}. For several classes an image, "
                      "pass --loss bce",
                      quoted_excerpt(*list)));
    }
    note_doubtful_names();
  }

  void read_several_classes() {
    const std::size_t first = columns_[0];
    const auto is_list = [](std::string_view cell) {
      return !cell.empty() && std::abs(indicator_value(cell).value_or(2)) > 1;
    };
    if (columns_.size() > 1 || std::ranges::none_of(table_.cells_of(first), is_list)) {
      if (columns_.size() == 1) refuse_empty_cells("Write 0 or 1, or remove the row");
      return read_indicators();
    }
    refuse_empty_cells("Write [] for an image that has none of the classes, or remove the row");
    const std::vector<std::string_view> lists = table_.cells_of(first);
    const char separator = list_separator(lists);
    std::vector<std::string_view> items;
    std::vector<std::size_t> samples;
    for (std::size_t sample = 0; sample < lists.size(); ++sample) {
      for (const std::string_view item : split_list(lists[sample], separator)) {
        items.push_back(item);
        samples.push_back(sample);
      }
    }
    if (items.empty()) refuse("names no class");
    NumberedClasses classes = number_classes(table_.path(), items);
    make_targets(std::move(classes.names));
    for (std::size_t item = 0; item < items.size(); ++item) {
      target(samples[item], classes.labels[item]) = 1;
    }
    if (separator == ' ' && items.size() > lists.size()) {
      note(
          fmt::format("is cut at spaces, into the classes {}. If a name has spaces, put ; between "
                      "the names, or after one",
                      describe_list(file_.class_names)));
    }
    note_doubtful_names();
  }

  void read_numbers() {
    refuse_empty_cells("Fill in the number, or remove the row");
    make_targets(column_names());
    bool has_points = false;
    bool has_commas = false;
    RowFaults words(table_);
    for_each_cell([&](std::size_t sample, std::size_t place, std::string_view cell) {
      const CellNumber number(cell);
      has_points = has_points || (number.with_point && !number.with_comma);
      has_commas = has_commas || (number.with_comma && !number.with_point);
      if (!number.is_number() || std::abs(number.value()) > std::numeric_limits<float>::max()) {
        words.add(sample, [&] { return holding(cell, place) + ", which is not a finite number"; });
      }
    });
    words.throw_if_any("with such a cell",
                       "--loss mse needs plain numbers, without units. For classes, leave it out");
    // Where nothing else tells, 1.234 is a fraction, except among semicolons: spreadsheets use
    // those where the comma is the decimal mark.
    const bool assumes_points = !has_commas && table_.separator() != ';';
    RowFaults doubtful(table_);
    for_each_cell([&](std::size_t sample, std::size_t place, std::string_view cell) {
      const CellNumber number(cell);
      if (number.is_ambiguous() && has_points == has_commas &&
          !(assumes_points && cell.find('.') != std::string_view::npos)) {
        doubtful.add(sample, [&] {
          return fmt::format("{}, which may mean {} or {}", holding(cell, place), number.value(),
                             number.with_comma.value_or(0));
        });
      }
      target(sample, place) = static_cast<float>(
          has_commas ? number.with_comma.value_or(number.value()) : number.value());
    });
    doubtful.throw_if_any("with such a number",
                          "Save the numbers without a mark for thousands, and with other than "
                          "three decimals");
  }

 private:
  void for_each_cell(const auto& visit) const {
    for (std::size_t sample = 0; sample < table_.samples(); ++sample) {
      for (std::size_t place = 0; place < columns_.size(); ++place) {
        visit(sample, place, table_.cell(sample, columns_[place]));
      }
    }
  }

  std::string holding(std::string_view cell, std::size_t place) const {
    return fmt::format("has {} in column {}", quoted_excerpt(cell), name_of(place));
  }

  std::string name_of(std::size_t place) const {
    const std::size_t column = columns_[place];
    return table_.heading(column).empty() ? std::to_string(column + 1) : table_.describe({column});
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    throw InputError(table_.path(), fmt::format("column {} {}", name_of(0), cause));
  }

  void note(const std::string& remark) {
    file_.notes.push_back(fmt::format("{}: column {} {}", table_.path(), name_of(0), remark));
  }

  void refuse_empty_cells(const char* advice) const {
    RowFaults empty(table_);
    for_each_cell([&](std::size_t sample, std::size_t place, std::string_view cell) {
      if (cell.empty()) empty.add(sample, [&] { return "is empty in column " + name_of(place); });
    });
    empty.throw_if_any("with no label", advice);
  }

  void adopt(NumberedClasses classes) {
    file_.class_names = std::move(classes.names);
    file_.labels = std::move(classes.labels);
  }

  /// Columns without a heading are named by their place among the targets, which an index column
  /// does not shift.
  std::vector<std::string> column_names() const {
    std::vector<std::string> names;
    std::set<std::string> seen;
    for (const std::size_t column : columns_) {
      const std::string_view heading = table_.heading(column);
      names.push_back(heading.empty() ? std::to_string(names.size()) : to_nfc(heading));
      if (seen.insert(names.back()).second) continue;
      throw InputError(table_.path(), fmt::format("has two columns called {}; rename one",
                                                  quoted_excerpt(names.back())));
    }
    return names;
  }

  void make_targets(std::vector<std::string> names) {
    if (names.size() > max_targets / table_.samples()) {
      throw InputError(table_.path(),
                       fmt::format("has {} rows of {} targets, but the limit is {} in all",
                                   table_.samples(), names.size(), max_targets));
    }
    file_.class_names = std::move(names);
    file_.labels.assign(table_.samples(), 0);
    file_.targets.assign(table_.samples() * file_.class_names.size(), 0);
  }

  float& target(std::size_t sample, std::size_t place) {
    return file_.targets[sample * file_.class_names.size() + place];
  }

  /// An empty cell or -1 means "no" only in a table without zeros. Beside zeros they mean
  /// "unknown".
  void read_indicators() {
    make_targets(column_names());
    bool has_zeros = false;
    for_each_cell([&](std::size_t, std::size_t, std::string_view cell) {
      has_zeros = has_zeros || indicator_value(cell) == 0;
    });
    if (has_zeros) refuse_empty_cells("Write 0 or 1, or remove the row");
    RowFaults others(table_);
    for_each_cell([&](std::size_t sample, std::size_t place, std::string_view cell) {
      const double value = cell.empty() ? 0 : indicator_value(cell).value_or(2);
      if (value >= 0 && value <= 1) {
        target(sample, place) = static_cast<float>(value);
      } else if (value != -1 || has_zeros) {
        others.add(sample, [&] { return holding(cell, place) + ", which is not from 0 to 1"; });
      }
    });
    others.throw_if_any("with such a cell",
                        "Each of several columns says whether its class applies. For measurements, "
                        "pass --loss mse, or else choose one column with --label-columns");
  }

  void read_one_hot() {
    read_indicators();
    const std::vector<std::string> names = file_.class_names;
    const NumberedClasses classes =
        number_classes(table_.path(), std::vector<std::string_view>(names.begin(), names.end()));
    RowFaults others(table_);
    for (std::size_t sample = 0; sample < table_.samples(); ++sample) {
      const std::span row(&target(sample, 0), names.size());
      const auto one = std::ranges::find(row, 1.0F);
      if (one != row.end() && std::ranges::count(row, 0.0F) == std::ssize(row) - 1) {
        file_.labels[sample] = classes.labels[one - row.begin()];
      } else {
        others.add(sample, [&] {
          return "does not have a single 1 among zeros in columns " + table_.describe(columns_);
        });
      }
    }
    others.throw_if_any("like that",
                        "For several classes an image pass --loss bce, and for measurements --loss "
                        "mse, or else choose one column with --label-columns");
    file_.class_names = classes.names;
    file_.targets = {};
  }

  /// A few values that recur may be grades, so they only draw a warning.
  void check_for_measurements() {
    const std::vector<std::string>& names = file_.class_names;
    if (!std::ranges::all_of(names, [](auto& name) { return CellNumber(name).is_number(); }))
      return;
    const auto fraction = std::ranges::find_if(names, [](auto& name) {
      return !whole_number(name) && name.find_first_of(".,eE") != std::string::npos;
    });
    const bool are_many = 2 * names.size() > table_.samples();
    if (fraction == names.end() && !(are_many && names.size() > 20)) return;
    const std::string remark = fmt::format(
        "looks like measurements, with {} different numbers such as {} in {} rows. To predict a "
        "number, pass --loss mse",
        names.size(), quoted_excerpt(fraction != names.end() ? *fraction : names.back()),
        table_.samples());
    if (fraction != names.end() && (are_many || names.size() > 20)) refuse(remark);
    note(remark);
  }

  /// A slip in one cell makes a class of its own, which nothing else would bring to light.
  void note_doubtful_names() {
    constexpr std::string_view placeholders[] = {"na",   "n/a",  "#n/a", "nan",
                                                 "<na>", "null", "-",    "?"};
    const std::vector<std::string>& names = file_.class_names;
    const auto is_word = [](const std::string& name) { return !CellNumber(name).is_number(); };
    const bool has_one_word = names.size() > 2 && std::ranges::count_if(names, is_word) == 1;
    const auto stray = std::ranges::find_if(names, [&](const std::string& name) {
      return std::ranges::count(placeholders, lower_case(name)) > 0 ||
             (name.starts_with('#') && name.ends_with('!')) || (has_one_word && is_word(name));
    });
    if (stray != names.end()) {
      note(fmt::format("has {}, which is read as a class. Mend or remove its rows if it is none",
                       quoted_excerpt(*stray)));
    }
    std::map<std::string, std::string_view> by_spelling;
    for (const std::string& name : names) {
      const auto [known, is_new] = by_spelling.emplace(loose_spelling(name), name);
      if (is_new) continue;
      return note(fmt::format("has both {} and {}, which are read as two classes",
                              quoted_excerpt(known->second), quoted_excerpt(name)));
    }
  }

  const LabelTable& table_;
  const ColumnList& columns_;
  LabelFile& file_;
};

}  // namespace

void read_label_values(const LabelTable& table, const ColumnList& columns, LabelKind kind,
                       LabelFile& file) {
  ValueReader reader(table, columns, file);
  if (kind == LabelKind::one_class) reader.read_one_class();
  if (kind == LabelKind::several_classes) reader.read_several_classes();
  if (kind == LabelKind::numbers) reader.read_numbers();
}

}  // namespace roundel::data
