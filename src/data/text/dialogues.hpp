// The data set of seq2seq. Conversations are read from the Cornell Movie-Dialogs Corpus or from a
// TSV or CSV file, and kept as pairs of a question and its answer, in token ids.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"
#include "data/text/tokenizer.hpp"

namespace roundel::data {

/// A conversation is a list of turns in UTF-8, each of which answers the one before.
using Conversation = std::vector<std::string>;

struct Conversations {
  std::string source;
  std::vector<Conversation> all;
  std::vector<std::string> notes;  ///< These say what was left out, and why.
};

/// `path` is a Cornell folder or either of its files, or else the TSV or CSV file. Reads the
/// first `limit` conversations. Throws InputError, also if more than 1% of the lines are corrupt.
Conversations read_conversations(const std::string& path, std::int64_t limit,
                                 const ReadOptions& options = {});

/// Returns the one or two files that it reads for `path`.
std::vector<std::string> files_of_conversations(const std::string& path);

class Dialogues final : public Dataset {
 public:
  /// A sample is `length` tokens of the question and as many of the answer. Throws InputError if
  /// there is none.
  Dialogues(const std::string& source, int length, SharedArray<std::int32_t> tokens);

  void read(std::int64_t index, std::byte* target) const override;

  const SharedArray<std::int32_t>& tokens() const { return tokens_; }
  /// Returns a key for each sample that sorts by the answer's length and then by the question's.
  std::vector<int> lengths() const;
  /// Returns the perplexity on `held_out`'s answers of a unigram model of this set's answers.
  double unigram_perplexity(const Dialogues& held_out, int words) const;

 private:
  std::span<const std::int32_t> sentence(std::int64_t index, bool answer) const;

  SharedArray<std::int32_t> tokens_;
};

WordCounts count_words(const std::vector<Conversation>& conversations);

/// Leaves out the pairs in which either side has no word.
std::unique_ptr<Dialogues> encode_pairs(const std::string& source,
                                        const std::vector<Conversation>& conversations,
                                        const Vocabulary& vocabulary, int length);

/// Makes deterministic, full-length pairs whose answer counts on from the question's last token.
std::unique_ptr<Dialogues> make_synthetic_dialogues(int words, int length, Split split);

}  // namespace roundel::data
