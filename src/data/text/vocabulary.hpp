// The words that a model of dialogues knows, and their numbers.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace roundel::data {

using WordCounts = std::unordered_map<std::string, std::int64_t>;

/// How text becomes tokens. A vocabulary fits only text that is cut by the rules that made it.
enum class TextRules : std::uint8_t {
  version_1,        ///< Files are read and words are cut as in Roundel 0.1.0.
  version_1_words,  ///< Only the words are. A new run on weights of that release has these rules.
  version_2,        ///< Words are cut by Unicode's rules.
};

class Vocabulary {
 public:
  /// The special tokens, and then the commonest words: `most` in all.
  Vocabulary(const WordCounts& counts, int most);
  /// From what text() gave. Throws InputError if a later version marked it with other rules.
  explicit Vocabulary(std::string_view text);

  int size() const { return static_cast<int>(words_.size()); }
  const std::string& word(std::int32_t token) const { return words_.at(token); }
  /// A word on each line, in the order of their numbers, and then a mark such as `<rules 2>`. No
  /// word holds a space, so none looks like that. Text without a mark has the rules of version 1.
  std::string text() const;

  TextRules rules() const { return rules_; }
  /// A new run that takes over a saved vocabulary must cut words by its rules, but need not read
  /// files as the earlier run did.
  void start_new_run();

  /// Writes the first words of a sentence, and then padding. Returns how many tokens that is. An
  /// answer ends in the end token unless it was cut short, so that a model learns no early stop.
  int encode(std::string_view sentence, bool is_answer, std::span<std::int32_t> tokens) const;

 private:
  void add(std::string word);

  TextRules rules_ = TextRules::version_2;
  std::vector<std::string> words_;
  std::unordered_map<std::string, std::int32_t> tokens_;
};

/// The entries that hold a vocabulary's text() in a file of weights. Other programs read its words
/// there, so the mark gets an entry of its own. Empty text gives no entries.
std::map<std::string, std::string> vocabulary_metadata(std::string_view text);
/// The reverse of that.
std::string vocabulary_text(const std::map<std::string, std::string>& metadata);

}  // namespace roundel::data
