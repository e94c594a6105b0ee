// Tokenizes chats by the model's template, and marks the tokens that count in the loss.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "data/bpe/bpe_tokenizer.hpp"
#include "data/index/index_file.hpp"
#include "data/language/sources.hpp"

namespace roundel::data {

/// A stored token has this bit if it is part of an answer.
constexpr std::int32_t chat_target_bit = 1 << 30;

struct StoredChat {
  static constexpr std::int64_t no_target = std::numeric_limits<std::int64_t>::max();

  std::int64_t start = 0;  ///< This many tokens are stored before it.
  std::int64_t length = 0;
  std::int64_t first_target = no_target;
  std::int64_t file = 0;
  std::int64_t number = 0;  ///< This is its line, or in dialogues the number of its conversation.
};

std::string describe_chat(const CorpusSources& sources, const StoredChat& chat);

struct ChatTotals {
  std::vector<StoredChat> chats;
  std::int32_t largest_token = 0;
  std::vector<std::string> notes;
};

/// Appends the tokens of the first `limit` chats to `file`, as int32. Every token must be below
/// `vocab_size`, unless that is 0. Throws InputError or SystemError.
ChatTotals encode_chats(const CorpusSources& sources, const Encoding& encoding, std::int64_t limit,
                        const BpeTokenizer& tokenizer, int vocab_size, IndexWriter& file);

}  // namespace roundel::data
