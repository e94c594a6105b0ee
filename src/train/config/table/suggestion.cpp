#include "train/config/table/suggestion.hpp"

#include <algorithm>
#include <map>

#include "base/edit_distance.hpp"
#include "data/formats/strings.hpp"

namespace roundel::train {
namespace {

/// Maps each name that a flag goes by to that flag. The first ones are those of torchvision's,
/// timm's and Transformers' scripts.
std::map<std::string, std::string> flags_by_name(const std::vector<Setting>& table) {
  std::map<std::string, std::string> names{{"arch", "--model"},
                                           {"data-dir", "--data"},
                                           {"data-path", "--data"},
                                           {"dataset", "--data"},
                                           {"grad-accum-steps", "--accumulate"},
                                           {"gradient-accumulation-steps", "--accumulate"},
                                           {"clip-grad", "--clip-norm"},
                                           {"img-size", "--image-size"},
                                           {"learning-rate", "--lr"},
                                           {"lr-scheduler", "--schedule"},
                                           {"max-grad-norm", "--clip-norm"},
                                           {"output", "--out"},
                                           {"output-dir", "--out"},
                                           {"precision", "--dtype"},
                                           {"wd", "--weight-decay"},
                                           {"weights", "--init-from"}};
  for (const Setting& row : table) names[row.key()] = row.flag;
  return names;
}

/// Whether `whole` has `part` as one or more of its words.
bool has_words(const std::string& whole, const std::string& part) {
  return ("-" + whole + "-").find("-" + part + "-") != std::string::npos;
}

}  // namespace

Suggestion suggest_flag(const std::string& unknown, const std::vector<Setting>& table) {
  std::string word = data::lower_case(unknown.substr(0, unknown.find('=')));
  std::ranges::replace(word, '_', '-');
  word.erase(0, word.find_first_not_of('-'));

  // A typo comes before a name with more or fewer words, and that before any other.
  enum class Likeness : std::uint8_t { typo, words, none };
  std::pair best{Likeness::none, std::string::npos};
  std::string flag;
  for (const auto& [name, its_flag] : flags_by_name(table)) {
    const std::size_t distance = edit_distance(word, name);
    // Two swapped letters count as two edits.
    const bool is_typo = distance <= (word.size() + 1) / 4 ||
                         (distance == 2 && std::ranges::is_permutation(word, name));
    const bool shares_words = has_words(word, name) || has_words(name, word);
    const std::pair match{is_typo        ? Likeness::typo
                          : shares_words ? Likeness::words
                                         : Likeness::none,
                          distance};
    if (match >= best) continue;
    best = match;
    flag = its_flag;
  }
  return {flag, best.first != Likeness::none};
}

}  // namespace roundel::train
