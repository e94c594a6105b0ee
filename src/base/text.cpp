#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/rank_set.hpp"

namespace roundel {
namespace {

bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

RankGroups groups_of(const std::vector<std::string>& value_of_rank, bool keeps_empty) {
  RankGroups groups;
  for (int rank = 0; rank < std::ssize(value_of_rank); ++rank) {
    const std::string& value = value_of_rank[rank];
    if (keeps_empty || !value.empty()) groups.add(value, RankSet::of(rank));
  }
  return groups;
}

}  // namespace

Utf8Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < length) return {};
  char32_t code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 3> min_code{0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < min_code.at(length - 2) || code > 0x10FFFF || is_surrogate) return {};
  return {code, length};
}

std::string escape_controls(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, length] = first_character(text);
    const std::string_view bytes = text.substr(0, std::max<std::size_t>(length, 1));
    if (length > 0 && !is_control(code)) {
      shown += bytes;
    } else if (code == '\n' || code == '\t') {
      shown += code == '\n' ? "\\n" : "\\t";
    } else {
      for (const unsigned char byte : bytes) shown += fmt::format("\\x{:02X}", byte);
    }
    text.remove_prefix(bytes.size());
  }
  return shown;
}

std::string describe_ranks(std::vector<int> ranks, const std::vector<std::string>& hosts) {
  std::sort(ranks.begin(), ranks.end());
  RankSet set;
  for (const int rank : ranks) set.merge(RankSet::of(rank));
  return set.describe(hosts);
}

std::vector<std::pair<std::string, std::vector<int>>> group_ranks(
    const std::vector<std::string>& value_of_rank) {
  std::vector<std::pair<std::string, std::vector<int>>> groups;
  std::map<std::string_view, std::size_t> group_of;
  for (int rank = 0; rank < std::ssize(value_of_rank); ++rank) {
    const auto [entry, is_new] = group_of.try_emplace(value_of_rank[rank], groups.size());
    if (is_new) groups.push_back({value_of_rank[rank], {}});
    groups[entry->second].second.push_back(rank);
  }
  return groups;
}

std::string describe_differences(const std::vector<std::string>& value_of_rank,
                                 const std::vector<std::string>& hosts) {
  return groups_of(value_of_rank, /*keeps_empty=*/false).describe_differences(hosts);
}

std::string describe_first_problem(const std::vector<std::string>& problem_of_rank,
                                   const std::vector<std::string>& hosts) {
  return groups_of(problem_of_rank, /*keeps_empty=*/true).describe_first_problem(hosts);
}

std::string describe_list(const std::vector<std::string>& items, std::size_t max_items,
                          const char* separator) {
  const std::size_t shown = std::min(items.size(), max_items);
  std::string text;
  for (std::size_t index = 0; index < shown; ++index) {
    text.append(index > 0 ? separator : "").append(escape_controls(items[index]));
  }
  if (shown < items.size()) text += fmt::format("{}and {} more", separator, items.size() - shown);
  return text;
}

std::string describe_duration(Duration duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  return seconds < 120 ? fmt::format("{:.3g} s", seconds) : fmt::format("{:.0f} min", seconds / 60);
}

std::string describe_wait(double seconds, const std::string& purpose) {
  const auto waited =
      std::chrono::round<std::chrono::seconds>(std::chrono::duration<double>(seconds));
  return fmt::format("waited {} {}", describe_duration(waited), purpose);
}

}  // namespace roundel
