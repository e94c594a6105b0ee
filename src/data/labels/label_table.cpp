// Headings may be in any language, so the files on disk say more than they do: the column of images
// is the one whose cells name files, and the header is the row above the first such cell.
#include "data/labels/label_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>

#include "base/counts.hpp"
#include "data/formats/image_names.hpp"
#include "data/labels/numbers.hpp"

namespace roundel::data {
namespace {

constexpr std::size_t max_title_rows = 50;
constexpr std::size_t max_columns_of_labels = 100'000;

/// Makes "File Name", "file_name" and "filename" equal.
std::string heading_key(std::string_view heading) {
  std::string key = lower_case(to_nfc(heading));
  std::erase_if(key, [](unsigned char letter) { return letter < 0x80 && !std::isalnum(letter); });
  return key;
}

/// Returns 2 for a heading that certainly means images, 1 for one that may, and otherwise 0.
int image_heading_rank(std::string_view heading) {
  constexpr std::string_view certain[] = {
      "image", "images",   "imageid",  "imagename", "imagepath", "imagefile", "img",     "imgname",
      "file",  "filename", "filepath", "fname",     "path",      "imgpath",   "picture", "photo"};
  const std::string key = heading_key(heading);
  return std::ranges::count(certain, key) > 0 ? 2 : key == "id" || key == "name" ? 1 : 0;
}

bool has_digit(std::string_view text) {
  return text.find_first_of("0123456789") != std::string_view::npos;
}

std::size_t count_image_names(const Table& table) {
  std::size_t count = 0;
  for (std::size_t row = 0; row < table.rows(); ++row) {
    for (std::size_t column = 0; column < table.filled_width(row); ++column) {
      count += has_image_extension(table.cell(row, column)) ? 1 : 0;
    }
  }
  return count;
}

Table read_label_table(const std::string& path, const Encoding& encoding) {
  std::vector<std::string> no_notes;
  const UserText file =
      read_user_text(path, Table::max_bytes, {encoding.value_or("UTF-8")}, no_notes);
  if (file.text.find('\0') != std::string::npos) {
    throw InputError(path,
                     "is not text, as it holds zero bytes. Save it as CSV, or for UTF-16 without a "
                     "byte order mark, pass --encoding utf-16le or utf-16be");
  }
  std::string_view rest = file.text;
  for (std::int64_t number = 1; !file.is_valid && !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (is_utf8(line)) continue;
    throw InputError(path, fmt::format("row {} {}. Excel's plain CSV is often --encoding cp1252",
                                       number, file.describe_invalid(line)));
  }
  // Both a comma and a semicolon cut "a.jpg,cat;dog" evenly, but only one leaves an image's name.
  const std::vector<SeparatorFit> fits = fit_separators(file.text);
  const auto has_names = std::ranges::find_if(fits, [&](const SeparatorFit& fit) {
    return fit.share > 0 && count_image_names(Table(file.text, fit.separator, 200)) > 0;
  });
  Table table(file.text, (has_names != fits.end() ? *has_names : fits[0]).separator);
  if (table.rows() == 0) throw InputError(path, "is empty");
  if (table.columns() > max_columns_of_labels) {
    throw InputError(path, fmt::format("has over {} columns, the limit", max_columns_of_labels));
  }
  return table;
}

/// Returns the first rows, and some from all over the table.
std::set<std::size_t> probed_rows(const Table& table) {
  constexpr std::size_t count = 20;
  std::set<std::size_t> rows;
  for (std::size_t probe = 0; probe < count; ++probe) {
    rows.insert({std::min(probe, table.rows() - 1), probe * table.rows() / count});
  }
  return rows;
}

/// Says for each column how many different files below one folder its probed cells name.
struct FolderHits {
  fs::path folder;
  std::vector<std::size_t> hits;

  std::size_t best() const { return *std::ranges::max_element(hits); }
};

FolderHits probe_folder(const Table& table, const fs::path& folder, ImageFinder& finder) {
  std::vector<std::set<std::string_view>> names(table.columns());
  for (const std::size_t row : probed_rows(table)) {
    for (std::size_t column = 0; column < table.filled_width(row); ++column) {
      names[column].insert(table.cell(row, column));
    }
  }
  FolderHits found{folder, {}};
  for (const std::set<std::string_view>& cells : names) {
    found.hits.push_back(std::ranges::count_if(
        cells, [&](std::string_view name) { return !finder.find(folder, name).empty(); }));
  }
  return found;
}

/// Probes the likes of images/, train/train/ and images/train/, but not a folder for each class.
std::vector<FolderHits> probe_subfolders(const Table& table, const fs::path& folder,
                                         ImageFinder& finder, int depth = 1) {
  std::vector<FolderHits> found;
  const std::vector<std::string>& names = finder.subfolders(folder);
  if (names.size() > (depth == 1 ? 32U : 4U)) return found;
  for (const std::string& name : names) {
    try {
      found.push_back(probe_folder(table, folder / name, finder));
      if (depth == 2 || found.back().best() > 0) continue;
      for (FolderHits& below : probe_subfolders(table, folder / name, finder, 2)) {
        found.push_back(std::move(below));
      }
    } catch (const OpenError&) {
      continue;  // A forbidden folder beside the file need not be the one that it means.
    }
  }
  return found;
}

bool mention_the_same_split(const std::string& file, const std::string& folder) {
  return std::ranges::any_of(std::array{"train", "val", "test"}, [&](const char* word) {
    return lower_case(file).find(word) != std::string::npos &&
           lower_case(folder).find(word) != std::string::npos;
  });
}

FolderHits find_image_folder(const std::string& path, const Table& table,
                             const ReadOptions& options, ImageFinder& finder) {
  const fs::path base = options.image_dir.value_or(fs::path(path).parent_path());
  if (options.image_dir && !is_folder(base)) {
    throw InputError("--image-dir", base.string() + " is not a folder");
  }
  FolderHits beside = probe_folder(table, base, finder);
  if (2 * beside.best() >= probed_rows(table).size()) return beside;
  std::vector<FolderHits> found = probe_subfolders(table, base, finder);
  std::erase_if(found, [&](const FolderHits& other) { return other.best() <= beside.best(); });
  // Both train/ and test/ may have a 1.png, so the file's own name must choose between them.
  const auto is_namesake = [&](const FolderHits& other) {
    return mention_the_same_split(fs::path(path).filename(),
                                  other.folder.string().substr(base.string().size()));
  };
  if (std::ranges::any_of(found, is_namesake)) std::erase_if(found, std::not_fn(is_namesake));
  if (found.empty()) return beside;
  std::ranges::stable_sort(found, std::greater(), &FolderHits::best);
  if (found.size() > 1 && 2 * found[1].best() >= found[0].best()) {
    throw InputError(path, fmt::format("names images that are in both {} and {}. Choose a folder "
                                       "with --image-dir, or put the folders into the names",
                                       found[0].folder.string(), found[1].folder.string()));
  }
  return found[0];
}

}  // namespace

LabelTable::LabelTable(std::string path, const ReadOptions& options, ImageFinder& finder)
    : path_(std::move(path)), table_(read_label_table(path_, options.encoding)) {
  const FolderHits found = find_image_folder(path_, table_, options, finder);
  image_folder_ = found.folder;
  find_header(found.hits, options, finder);
  collect_rows();
  if (options.image_column) {
    image_column_ = require_column("--image-column", *options.image_column);
  } else {
    choose_image_column(found.hits);
  }
}

/// A row of data whose image is missing must not pass for a header, or it would go unreported.
bool LabelTable::is_like_data(std::size_t row, std::size_t first_data_row) const {
  const std::size_t end = std::min(table_.rows(), first_data_row + 1000);
  std::size_t filled = 0;
  bool has_value = false;
  bool counts_columns = true;  // pandas heads columns that have no names with 0, 1 and so on.
  for (std::size_t column = 0; column < table_.filled_width(row); ++column) {
    const std::string_view cell = table_.cell(row, column);
    if (cell.empty()) continue;
    counts_columns = counts_columns && cell == std::to_string(filled);
    ++filled;
    has_value = has_value || CellNumber(cell).is_number();
    // Ids such as 0a3f9c have digits, and one length.
    const std::string_view next = row + 1 < end ? table_.cell(row + 1, column) : "";
    has_value = has_value || (cell.size() >= 6 && cell.size() == next.size() && has_digit(cell) &&
                              has_digit(next) && !CellNumber(next).is_number());
    // A header may recur too, where files were joined, but then its first cell recurs with it.
    for (std::size_t below = first_data_row; below < end && !has_value; ++below) {
      has_value =
          table_.cell(below, column) == cell && (table_.cell(below, 0) != table_.cell(row, 0) ||
                                                 table_.cell(below, 1) != table_.cell(row, 1));
    }
  }
  return has_value && filled > 1 && !counts_columns;
}

void LabelTable::find_header(const std::vector<std::size_t>& hits, const ReadOptions& options,
                             ImageFinder& finder) {
  const std::size_t most_hits = *std::ranges::max_element(hits);
  const std::size_t end = std::min(table_.rows(), max_title_rows);
  const auto has_cell = [&](std::size_t row, const auto& test) {
    for (std::size_t column = 0; column < table_.filled_width(row); ++column) {
      if (test(table_.cell(row, column), column)) return true;
    }
    return false;
  };
  const auto names_image = [&](std::string_view cell, std::size_t column) {
    return has_image_extension(cell) ||
           (2 * hits[column] > most_hits && !finder.find(image_folder_, cell).empty());
  };
  const auto heads_images = [&](std::string_view cell, std::size_t /*column*/) {
    return image_heading_rank(cell) > 0 ||
           (cell == options.image_column && !to_number<std::size_t>(cell));
  };
  const auto has_several = [&](std::size_t row) {
    return has_cell(row, [&](std::string_view cell, std::size_t column) {
      return !cell.empty() && column + 1 < table_.filled_width(row);
    });
  };
  std::size_t row = 0;
  while (row < end && !has_cell(row, names_image)) ++row;
  if (row == end) {
    // No image was found, so the first row that is more than a title is the header or the data.
    for (row = 0; row + 1 < end && !has_several(row);) ++row;
    if (!has_several(row)) row = 0;
    if (has_cell(row, heads_images) || !is_like_data(row, row + 1)) header_ = row++;
    first_row_ = row;
    return;
  }
  while (row > 0 && !has_cell(row - 1, heads_images) && is_like_data(row - 1, row)) --row;
  first_row_ = row;
  if (row == 0) return;
  // A title fills only the first cell. pandas leaves that cell empty in a header.
  if (has_several(row - 1) || table_.cell(row - 1, 0).empty() || has_cell(row - 1, heads_images)) {
    header_ = row - 1;
  }
  // A line of units or remarks under the header is data, and will be refused as such.
  for (std::size_t above = row; above-- > 0;) {
    if (!has_several(above) || !has_cell(above, heads_images)) continue;
    if (above + 1 < row && table_.filled_width(above) < table_.filled_width(row)) break;
    header_ = above;
    first_row_ = above + 1;
    break;
  }
}

void LabelTable::collect_rows() {
  const auto repeats_header = [&](std::size_t row) {
    if (!header_ || table_.filled_width(row) != table_.filled_width(*header_)) return false;
    for (std::size_t column = 0; column < table_.filled_width(row); ++column) {
      if (table_.cell(row, column) != heading(column)) return false;
    }
    return true;
  };
  std::vector<bool> is_used(table_.columns());
  for (std::size_t row = first_row_; row < table_.rows(); ++row) {
    if (repeats_header(row)) continue;
    rows_.push_back(row);
    for (std::size_t column = 0; column < table_.filled_width(row); ++column) {
      if (!table_.cell(row, column).empty()) is_used[column] = true;
    }
  }
  if (rows_.empty()) throw InputError(path_, "has a header, but no rows below it");
  for (std::size_t column = 0; column < is_used.size(); ++column) {
    if (is_used[column] || !heading(column).empty()) columns_.push_back(column);
  }
  RowFaults unclosed(*this);
  RowFaults too_wide(*this);
  for (std::size_t sample = 0; sample < samples(); ++sample) {
    const std::size_t row = rows_[sample];
    if (table_.has_open_quote(row)) unclosed.add(sample, [] { return Table::open_quote_fault; });
    if (!header_ || table_.filled_width(row) <= table_.width(*header_)) continue;
    too_wide.add(sample, [&, width = table_.width(*header_)] {
      return fmt::format("has {} cells, but the header has {}", table_.filled_width(row), width);
    });
  }
  unclosed.throw_if_any("with such a quote", "");
  too_wide.throw_if_any("with too many cells",
                        "Put quotes around a cell that holds the separator, or add the heading");
}

void LabelTable::choose_image_column(const std::vector<std::size_t>& hits) {
  const std::size_t most_hits = *std::ranges::max_element(hits);
  using Rank = std::tuple<bool, bool, int>;
  Rank best{false, false, 0};
  ColumnList chosen;
  for (const std::size_t column : columns_) {
    bool has_extensions = false;
    for (std::size_t sample = 0; sample < std::min<std::size_t>(samples(), 20); ++sample) {
      has_extensions = has_extensions || has_image_extension(cell(sample, column));
    }
    const Rank rank{2 * hits[column] > most_hits, has_extensions,
                    is_headed_as_label(column) ? -1 : image_heading_rank(heading(column))};
    // "id" is too weak a hint alone: a table of dialogues has such a column too.
    if (rank < best || rank < Rank{false, false, 2}) continue;
    if (rank > best) chosen.clear();
    chosen.push_back(column);
    best = rank;
  }
  if (chosen.size() > 1) {
    throw InputError(path_, fmt::format("has several columns that name images: {}. Choose one "
                                        "with --image-column",
                                        describe(chosen)));
  }
  if (chosen.empty()) {
    throw InputError(
        path_,
        fmt::format("has no column that names images in {}. Its columns are {}. If it is a label "
                    "file, pass --image-dir or --image-column. If it holds dialogues, pass --model "
                    "seq2seq or a language model, such as --model gpt-char",
                    image_folder_.empty() ? "." : image_folder_.string(), describe(columns_)));
  }
  image_column_ = chosen[0];
}

std::vector<std::string_view> LabelTable::cells_of(std::size_t column) const {
  std::vector<std::string_view> cells(samples());
  for (std::size_t sample = 0; sample < samples(); ++sample) cells[sample] = cell(sample, column);
  return cells;
}

bool LabelTable::is_headed(std::size_t column,
                           std::initializer_list<std::string_view> words) const {
  return has_header() && std::ranges::count(words, heading_key(heading(column))) > 0;
}

bool LabelTable::is_headed_as_label(std::size_t column) const {
  return is_headed(column, {"label", "labels", "class", "classes", "classname", "category",
                            "categories", "target", "targets", "tag", "tags"});
}

bool LabelTable::has_doubtful_header() const {
  const std::string_view name = heading(image_column_);
  return !name.empty() && image_heading_rank(name) == 0 &&
         !has_image_extension(cell(0, image_column_)) &&
         std::ranges::none_of(columns_, [&](auto column) { return is_headed_as_label(column); });
}

std::optional<std::size_t> LabelTable::find_column(std::string_view name) const {
  name = trimmed(name);
  for (const bool is_exact : {true, false}) {
    const std::string key = is_exact ? std::string(name) : heading_key(name);
    ColumnList found;
    for (const std::size_t column : columns_) {
      const std::string_view own = heading(column);
      if (!key.empty() && (is_exact ? own == key : heading_key(own) == key))
        found.push_back(column);
    }
    if (found.size() == 1) return found[0];
    if (found.size() > 1) {
      throw InputError(path_, fmt::format("has several columns called {}: {}. Give the number",
                                          quoted_excerpt(name), describe(found)));
    }
    const std::size_t number = to_number<std::size_t>(name).value_or(0);
    if (number > 0 && std::ranges::binary_search(columns_, number - 1)) return number - 1;
    if (name.find_first_not_of("0123456789,- ") == std::string_view::npos) break;
  }
  return std::nullopt;
}

std::size_t LabelTable::require_column(const char* flag, std::string_view name) const {
  if (const std::optional<std::size_t> column = find_column(name)) return *column;
  throw InputError(flag, fmt::format("{} has no column {}. Its columns are {}", path_,
                                     quoted_excerpt(name), describe(columns_)));
}

std::string LabelTable::describe(const ColumnList& columns) const {
  std::vector<std::string> items;
  for (const std::size_t column : columns) {
    items.push_back(
        heading(column).empty()
            ? fmt::format("{} (such as {})", column + 1, quoted_excerpt(cell(0, column)))
            : fmt::format("{} {}", column + 1, quoted_excerpt(heading(column))));
  }
  return describe_list(items, 12);
}

std::string RowFaults::message(std::string_view kind) const {
  return fmt::format("row {} {}. In all, there {} {} of {} {}{}", rows_[0], first_,
                     rows_.size() == 1 ? "is" : "are", grouped(std::ssize(rows_)),
                     counted(static_cast<std::int64_t>(table_.samples()), "row"), kind,
                     rows_.size() > 1 ? " (rows " + describe_list(rows_, 5) + ")" : "");
}

void RowFaults::throw_if_any(std::string_view kind, std::string_view advice) const {
  if (empty()) return;
  throw InputError(table_.path(), message(kind).append(advice.empty() ? "" : ". ").append(advice));
}

}  // namespace roundel::data
