// Gives the vocabulary and the pairs of seq2seq's data, each from an index. The two are apart so
// that a resumed run, which has its vocabulary, finds the pairs that its first start has made.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/text/dialogues.hpp"

namespace roundel::data {

struct DialogueSets {
  std::unique_ptr<Dialogues> training;
  std::unique_ptr<Dialogues> validation;  ///< It may be null.
  SharedArray<int> lengths;               ///< These are the training set's.
  double unigram_perplexity = 0;
  std::vector<std::string> notes = {};
};

/// Reads the files at most once, and not at all if they have been indexed. Failures are InputErrors
/// or SystemErrors.
class DialogueFiles {
 public:
  /// Reads the first `limit` conversations of each. Without `validation_path`, some are held out.
  DialogueFiles(std::string path, std::optional<std::string> validation_path, std::int64_t limit,
                ReadOptions options);

  /// Takes the commonest words of the training data.
  Vocabulary make_vocabulary(int max_size);
  /// The model has `words` outputs, and a sentence has `length` tokens.
  DialogueSets open_sets(const Vocabulary& vocabulary, int words, int length);

 private:
  void read();
  void release();

  std::string path_;
  std::optional<std::string> validation_path_;
  std::int64_t limit_;
  ReadOptions options_;
  std::vector<std::string> files_;
  std::string recipe_;
  bool is_read_ = false;
  Conversations training_;
  Conversations validation_;
};

}  // namespace roundel::data
