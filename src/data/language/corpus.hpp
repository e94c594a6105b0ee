// Opens the data of a language model: text, chats or token files.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/bpe/bpe_tokenizer.hpp"
#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"

namespace roundel::data {

struct CorpusOptions {
  std::string path;  ///< The value of --data, which may be "synthetic".
  std::optional<std::string> validation_path = {};
  std::optional<int> seq_len = {};  ///< The value of --seq-len, which is at most `max_positions`.
  int default_seq_len = 0;          ///< For a token stream. Chats take the length of the longest.
  int max_positions = 0;
  int vocab_size = 0;  ///< Every token must be below this, unless it is 0.
  /// Called only if there is text to encode.
  std::function<const BpeTokenizer&()> tokenizer = {};
  Encoding encoding = {};
  std::optional<std::int64_t> max_conversations = {};
};

/// A sample is 1 x 2 x `seq_len` tokens: the inputs, and then the token that follows each. Both are
/// -1 after the end of a short sample, and a target that does not count in the loss is -1 too.
struct Corpus {
  std::unique_ptr<Dataset> training;
  std::unique_ptr<Dataset> validation;  ///< May be null.
  int seq_len = 0;
  double tokens_per_sample = 0;  ///< The mean number of inputs in a training sample.
  int largest_token = 0;         ///< Set only if `vocab_size` is 0.
  std::vector<std::string> notes = {};
};

/// Throws InputError or SystemError.
Corpus open_corpus(const CorpusOptions& options);

/// A tokenizer with one token for each character in the data, in the order of their code points.
/// Returns nothing if the data is not text.
std::optional<BpeTokenizer> character_tokenizer(const CorpusOptions& options);

}  // namespace roundel::data
