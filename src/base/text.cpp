#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace roundel {
namespace {

bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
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
  if (ranks.size() == 1) {
    return fmt::format("rank {} ({})", ranks[0], escape_controls(hosts.at(ranks[0])));
  }

  std::vector<std::string> runs;
  std::set<std::string> their_hosts;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  for (const int rank : ranks) their_hosts.insert(hosts.at(rank));
  std::string text = "ranks " + describe_list(runs, 16);
  if (std::any_of(hosts.begin(), hosts.end(),
                  [&](const std::string& host) { return !their_hosts.contains(host); })) {
    text += fmt::format(" ({})", describe_list({their_hosts.begin(), their_hosts.end()}, 4));
  }
  return text;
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
  std::vector<std::string> parts;
  for (const auto& [value, ranks] : group_ranks(value_of_rank)) {
    if (!value.empty()) parts.push_back(value + " on " + describe_ranks(ranks, hosts));
  }
  return parts.size() < 2 ? "" : describe_list(parts);
}

std::string describe_first_problem(const std::vector<std::string>& problem_of_rank,
                                   const std::vector<std::string>& hosts) {
  for (const auto& [problem, ranks] : group_ranks(problem_of_rank)) {
    if (problem.empty()) continue;
    if (ranks.size() == problem_of_rank.size()) return problem;
    return fmt::format("on {}, {}", describe_ranks(ranks, hosts), problem);
  }
  return {};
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
