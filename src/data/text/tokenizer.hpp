// The word-level tokenizer of seq2seq: it splits text into words, and maps those to token ids.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace roundel::data {

/// Returns the words in NFC and lower case, and never cuts a grapheme cluster. A word is a run of
/// letters and digits, with any apostrophes inside it. Every other sign is a word of its own, and
/// so is each letter of a script without spaces, such as Chinese or Thai. The tags <b>, <i> and <u>
/// are dropped.
std::vector<std::string> split_words(std::string_view text);

/// Cuts text as Roundel 0.1.0 did, for the vocabularies that it saved. This must never change.
std::vector<std::string> split_words_version_1(std::string_view text);

/// Puts spaces between words, except around punctuation and in scripts that have none.
std::string join_words(const std::vector<std::string>& words);

using WordCounts = std::unordered_map<std::string, std::int64_t>;

/// The versions of the tokenizer. Text must be split by the rules that made its vocabulary.
enum class TextRules : std::uint8_t {
  version_1,        ///< Files are read and words are cut as in Roundel 0.1.0.
  version_1_words,  ///< Only words are cut as in 0.1.0, for a new run on that release's weights.
  version_2,        ///< Words are cut by Unicode's rules.
};

class Vocabulary {
 public:
  /// Takes the special tokens and then the most frequent words, up to `max_size` in all.
  Vocabulary(const WordCounts& counts, int max_size);
  /// Parses what text() returned. Throws InputError if it has the rules of a later version.
  explicit Vocabulary(std::string_view text);

  int size() const { return static_cast<int>(words_.size()); }
  const std::string& word(std::int32_t token) const { return words_.at(token); }
  /// Returns a word on each line, in the order of their ids, and then a mark such as `<rules 2>`.
  /// No word holds a space, so none looks like that. Text without a mark is of version 1.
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

/// Returns the safetensors metadata for a vocabulary's text(). Other programs read the words there,
/// so the mark of the rules gets an entry of its own. Empty text gives no entries.
std::map<std::string, std::string> vocabulary_metadata(std::string_view text);
/// Rebuilds a vocabulary's text() from that metadata.
std::string vocabulary_text(const std::map<std::string, std::string>& metadata);

}  // namespace roundel::data
