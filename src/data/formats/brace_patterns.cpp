// Expands patterns of shards as the WebDataset library does, which follows bash.
#include <fmt/core.h>

#include <cctype>

#include "data/formats/files.hpp"
#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

using Expansions = std::vector<std::string>;

constexpr std::size_t max_expansions = 100'000;
constexpr int max_brace_depth = 32;

Expansions split_at(std::string_view text, std::string_view separator) {
  Expansions parts;
  for (std::size_t start = 0; start <= text.size();
       start += parts.back().size() + separator.size()) {
    parts.emplace_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

/// Cuts the group that `text` starts with at its own commas, and removes it from `text`. Returns
/// nothing if the group is not closed.
std::vector<std::string_view> take_brace_group(std::string_view& text) {
  std::vector<std::string_view> parts;
  std::size_t start = 1;
  int depth = 0;
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (depth == 0 && (text[at] == ',' || text[at] == '}')) {
      parts.push_back(text.substr(start, at - start));
      start = at + 1;
      if (text[at] == ',') continue;
      text.remove_prefix(start);
      return parts;
    }
    depth += text[at] == '{' ? 1 : text[at] == '}' ? -1 : 0;
  }
  return {};
}

class BraceExpander {
 public:
  /// Roundel 0.1.0 padded a range to the width of its first number, and bash pads to the wider.
  BraceExpander(const std::string& pattern, bool pads_as_version_1)
      : pattern_(pattern), pads_as_version_1_(pads_as_version_1) {}

  Expansions expand_all() const {
    Expansions paths;
    for (const std::string& part : split_at(pattern_, "::")) append(paths, expand(part, 0));
    return paths;
  }

 private:
  void check_count(std::size_t count) const {
    if (count <= max_expansions) return;
    throw InputError(pattern_, fmt::format("names over {} files, the limit", max_expansions));
  }

  void append(Expansions& all, const Expansions& more) const {
    check_count(all.size() + more.size());
    all.insert(all.end(), more.begin(), more.end());
  }

  Expansions expand(std::string_view text, int depth) const {
    if (depth > max_brace_depth) throw InputError(pattern_, "has braces that nest too deeply");
    Expansions paths{""};
    while (!text.empty()) {
      const Expansions words = take_words(text, depth);
      check_count(paths.size() * words.size());
      Expansions longer;
      for (const std::string& path : paths) {
        for (const std::string& word : words) longer.push_back(path + word);
      }
      paths = std::move(longer);
    }
    return paths;
  }

  /// Removes one group, or the plain text up to the next.
  Expansions take_words(std::string_view& text, int depth) const {
    const auto parts = text[0] == '{' ? take_brace_group(text) : std::vector<std::string_view>();
    if (parts.empty()) {
      const std::string plain(text.substr(0, text.find('{', 1)));
      text.remove_prefix(plain.size());
      return {plain};
    }
    Expansions words = parts.size() == 1 ? expand_range(parts[0]) : Expansions();
    if (!words.empty()) return words;
    for (const std::string_view part : parts) append(words, expand(part, depth + 1));
    if (parts.size() > 1) return words;
    for (std::string& word : words) word.insert(0, "{") += '}';
    return words;
  }

  /// Returns nothing unless the text is like 08..11, 9..0..3 or a..f.
  Expansions expand_range(std::string_view text) const {
    const Expansions ends = split_at(text, "..");
    if (ends.size() < 2 || ends.size() > 3) return {};
    const auto is_letter = [](const std::string& end) {
      return end.size() == 1 && std::isalpha(static_cast<unsigned char>(end[0])) != 0;
    };
    const bool has_letters = is_letter(ends[0]) && is_letter(ends[1]);
    const auto value_of = [&](const std::string& end) {
      return has_letters ? std::optional<std::uint64_t>(end[0]) : to_number<std::uint64_t>(end);
    };
    const auto first = value_of(ends[0]);
    const auto last = value_of(ends[1]);
    const std::uint64_t step = ends.size() == 3 ? to_number<std::uint64_t>(ends[2]).value_or(0) : 1;
    if (!first || !last || step == 0) return {};
    const auto is_padded = [](const std::string& end) { return end.size() > 1 && end[0] == '0'; };
    const std::size_t width = !is_padded(ends[0]) && !is_padded(ends[1]) ? 1
                              : pads_as_version_1_                       ? ends[0].size()
                                                   : std::max(ends[0].size(), ends[1].size());
    const std::uint64_t steps = (std::max(*first, *last) - std::min(*first, *last)) / step;
    check_count(steps);
    Expansions words;
    for (std::uint64_t taken = 0; taken <= steps; ++taken) {
      const std::uint64_t value = *first < *last ? *first + taken * step : *first - taken * step;
      words.push_back(has_letters ? std::string(1, static_cast<char>(value))
                                  : fmt::format("{:0{}}", value, width));
    }
    return words;
  }

  const std::string& pattern_;
  bool pads_as_version_1_;
};

}  // namespace

std::vector<std::string> expand_braces(const std::string& pattern) {
  const Expansions paths = BraceExpander(pattern, false).expand_all();
  const Expansions released = BraceExpander(pattern, true).expand_all();
  return paths[0] != released[0] && !path_exists(paths[0]) && path_exists(released[0]) ? released
                                                                                       : paths;
}

}  // namespace roundel::data
