#include "data/text/vocabulary.hpp"

#include <algorithm>
#include <tuple>

#include "data/formats/text_file.hpp"
#include "data/text/words.hpp"
#include "roundel/train/input_error.hpp"
#include "roundel/train/samples.hpp"

namespace roundel::data {
namespace {

constexpr const char* words_key = "roundel.vocabulary";
constexpr const char* rules_key = "roundel.text_rules";
constexpr std::string_view mark_start = "<rules ";

std::string rules_mark(std::string_view number) {
  return std::string(mark_start).append(number) + '>';
}

/// Removes the mark from the end of a vocabulary's text, and returns its number, or "".
std::string_view take_rules_number(std::string_view& text) {
  const std::string_view last = text.substr(text.rfind('\n') + 1);
  if (!last.starts_with(mark_start) || !last.ends_with('>')) return "";
  text.remove_suffix(last.size());
  return last.substr(mark_start.size(), last.size() - mark_start.size() - 1);
}

}  // namespace

Vocabulary::Vocabulary(const WordCounts& counts, int most) {
  for (const char* special : {"<pad>", "<start>", "<end>", "<unknown>"}) add(special);
  std::vector<std::pair<std::string, std::int64_t>> ranked(counts.begin(), counts.end());
  std::sort(ranked.begin(), ranked.end(), [](const auto& left, const auto& right) {
    return std::tie(right.second, left.first) < std::tie(left.second, right.first);
  });
  for (auto next = ranked.begin(); next != ranked.end() && size() < most; ++next) add(next->first);
}

Vocabulary::Vocabulary(std::string_view text) {
  const std::string_view number = take_rules_number(text);
  if (number.empty()) {
    rules_ = TextRules::version_1;
  } else if (number == "1") {
    rules_ = TextRules::version_1_words;
  } else if (number != "2") {
    throw InputError("the saved vocabulary", "has the text rules " + quoted_excerpt(number) +
                                                 ", which need a later version of Roundel");
  }
  while (!text.empty()) add(std::string(take_line(text)));
}

void Vocabulary::start_new_run() {
  if (rules_ == TextRules::version_1) rules_ = TextRules::version_1_words;
}

void Vocabulary::add(std::string word) {
  tokens_.emplace(word, size());
  words_.push_back(std::move(word));
}

std::string Vocabulary::text() const {
  std::string text;
  for (const std::string& word : words_) text.append(word) += '\n';
  if (rules_ == TextRules::version_1) return text;
  return text + rules_mark(rules_ == TextRules::version_2 ? "2" : "1");
}

int Vocabulary::encode(std::string_view sentence, bool is_answer,
                       std::span<std::int32_t> tokens) const {
  std::fill(tokens.begin(), tokens.end(), nn::padding_token);
  std::size_t length = 0;
  const auto split = rules_ == TextRules::version_2 ? split_words : split_words_version_1;
  for (const std::string& word : split(sentence)) {
    if (length == tokens.size()) break;
    const auto found = tokens_.find(word);
    tokens[length++] = found != tokens_.end() && found->second >= nn::first_word
                           ? found->second
                           : nn::unknown_token;
  }
  if (is_answer && length < tokens.size()) tokens[length++] = nn::end_token;
  return static_cast<int>(length);
}

std::map<std::string, std::string> vocabulary_metadata(std::string_view text) {
  std::map<std::string, std::string> metadata;
  if (const auto number = take_rules_number(text); !number.empty()) metadata[rules_key] = number;
  if (!text.empty()) metadata[words_key] = text;
  return metadata;
}

std::string vocabulary_text(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(words_key)) return "";
  std::string text = metadata.at(words_key);
  if (!metadata.contains(rules_key)) return text;
  if (!text.ends_with('\n')) text += '\n';
  return text + rules_mark(metadata.at(rules_key));
}

}  // namespace roundel::data
