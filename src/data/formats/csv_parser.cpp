#include "data/formats/csv_parser.hpp"

#include <csv.h>

#include <memory>
#include <new>
#include <optional>

#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

struct ParsedRow {
  CsvRow row;
  bool has_ended = false;
};

/// Leaves `text` as it is if the row is not valid. A lenient parse reads one line at most.
std::optional<CsvRow> parse_csv_row(std::string_view& text, char separator, bool is_strict) {
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL | (is_strict ? CSV_STRICT : 0));
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  ParsedRow parsed;
  const auto add_cell = [](void* cell, std::size_t size, void* target) {
    static_cast<ParsedRow*>(target)->row.cells.emplace_back(static_cast<const char*>(cell), size);
  };
  const auto end_row = [](int, void* target) { static_cast<ParsedRow*>(target)->has_ended = true; };
  const auto feed = [&](std::string_view piece) {
    return csv_parse(&parser, piece.data(), piece.size(), add_cell, end_row, &parsed) ==
           piece.size();
  };
  std::string_view rest = text;
  do {
    ++parsed.row.lines;
    if (feed(take_line(rest)) && feed("\n")) continue;
    if (csv_error(&parser) != CSV_EPARSE) throw std::bad_alloc();
    return std::nullopt;
  } while (is_strict && !parsed.has_ended && !rest.empty());
  if (!parsed.has_ended) return std::nullopt;
  text = rest;
  return std::move(parsed.row);
}

}  // namespace

// People type quotes inside cells, as in 5" nail, and only a lenient parse allows those. It may not
// cross a line's end, because one stray quote would then swallow all the rows up to the next.
CsvRow take_csv_row(std::string_view& text, char separator) {
  for (const bool is_strict : {true, false}) {
    if (auto row = parse_csv_row(text, separator, is_strict)) return std::move(*row);
  }
  return {{std::string(take_line(text))}, 1, true};
}

}  // namespace roundel::data
