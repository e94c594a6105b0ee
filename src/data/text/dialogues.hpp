// Pairs of a question and its answer, as token numbers. They are held in memory.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/loader/dataset.hpp"
#include "data/text/conversations.hpp"
#include "data/text/vocabulary.hpp"

namespace roundel::data {

class Dialogues final : public Dataset {
 public:
  /// A sample is `length` tokens of the question and as many of the answer. Throws InputError if
  /// there is none.
  Dialogues(const std::string& source, int length, std::vector<std::int32_t> tokens);

  void read(std::int64_t index, std::byte* target) const override;

  /// For each sample, a number that sorts by the answer's length and then by the question's.
  std::vector<int> lengths() const;
  /// On `held_out`'s answers, of a model that knows only how common each token is in these.
  double unigram_perplexity(const Dialogues& held_out, int words) const;

 private:
  std::span<const std::int32_t> sentence(std::int64_t index, bool answer) const;

  std::vector<std::int32_t> tokens_;
};

WordCounts count_words(const std::vector<Conversation>& conversations);

/// Leaves out the pairs in which either side has no word.
std::unique_ptr<Dialogues> encode_pairs(const std::string& source,
                                        const std::vector<Conversation>& conversations,
                                        const Vocabulary& vocabulary, int length);

/// Full-length pairs whose answer counts on from the question's last token. Always the same.
std::unique_ptr<Dialogues> make_synthetic_dialogues(int words, int length, Split split);

}  // namespace roundel::data
