#include "train/tasks/class_matching.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/counts.hpp"
#include "data/formats/text_file.hpp"
#include "data/vision/image_set.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

/// A class list holds one trimmed name a line, so a folder's name is compared in that form too.
ClassNames comparable_names(ClassNames names) {
  for (std::string& name : names) {
    name = data::to_nfc(data::trimmed(data::class_list_text({name})));
  }
  return names;
}

std::map<std::string, int> places_by_name(const ClassNames& names) {
  std::map<std::string, int> places;
  for (int place = 0; place < std::ssize(names); ++place) {
    const auto [entry, is_new] = places.emplace(names[place], place);
    if (!is_new) entry->second = ambiguous_class;
  }
  return places;
}

}  // namespace

std::vector<int> match_classes(const ClassNames& names, const ClassNames& known) {
  const ClassNames comparable = comparable_names(names);
  const ClassNames comparable_known = comparable_names(known);
  std::vector<int> matches(names.size(), unknown_class);
  if (comparable == comparable_known) {
    std::iota(matches.begin(), matches.end(), 0);
    return matches;
  }
  const std::map<std::string, int> exact = places_by_name(known);
  const std::map<std::string, int> equivalent = places_by_name(comparable_known);
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (const auto same = exact.find(names[index]); same != exact.end()) {
      matches[index] = same->second;
    } else if (const auto alike = equivalent.find(comparable[index]); alike != equivalent.end()) {
      matches[index] = alike->second;
    }
  }
  return matches;
}

void renumber_labels(std::vector<std::int32_t>& labels, const ClassNames& names,
                     const std::string& source, const ClassNames& known, const std::string& owner) {
  const std::vector<int> matches = match_classes(names, known);
  for (std::size_t sample = 0; sample < labels.size(); ++sample) {
    std::int32_t& label = labels[sample];
    if (label >= std::ssize(names)) {
      if (names == known) continue;
      throw data::InputError(
          source, fmt::format("sample {} has the label {}, which has no name to match with the "
                              "classes of {}",
                              sample, label, owner));
    }
    if (matches[label] < 0) {
      throw data::InputError(
          source, fmt::format("has the class {}, which {} {}. Its classes are {}",
                              data::quoted_excerpt(names[label]), owner,
                              matches[label] == unknown_class ? "does not have" : "has twice",
                              list_classes(known)));
    }
    label = matches[label];
  }
}

std::string list_classes(const ClassNames& names) {
  constexpr std::size_t max_names = 12;
  constexpr std::size_t long_line = 100;
  std::string text;
  std::size_t listed = 0;
  for (; listed < std::min(names.size(), max_names) && text.size() < long_line; ++listed) {
    const std::string& name = names[listed];
    // Quotes keep a name such as "tench, Tinca tinca" from reading as two.
    const bool is_plain = name.size() < long_line && name.find(',') == std::string::npos;
    text += (listed > 0 ? ", " : "") + (is_plain ? name : data::quoted_excerpt(name));
  }
  if (listed == names.size()) return text;
  return fmt::format("{} and {} more", text,
                     grouped(static_cast<std::int64_t>(names.size() - listed)));
}

}  // namespace roundel::train
