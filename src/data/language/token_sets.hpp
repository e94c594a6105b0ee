// The data sets of language models. corpus.hpp describes their samples.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/language/chats.hpp"
#include "data/language/token_file.hpp"
#include "data/loader/dataset.hpp"

namespace roundel::data {

/// Cuts the tokens from `begin` to `end` into samples. There must be more than `seq_len` of them.
std::unique_ptr<Dataset> make_stream_set(const std::string& source, TokenStream stream,
                                         std::int64_t begin, std::int64_t end, int seq_len);

/// Makes a sample of each chat, whose tokens encode_chats() wrote to `file`.
std::unique_ptr<Dataset> make_chat_set(const std::string& source,
                                       std::shared_ptr<const InputFile> file,
                                       SharedArray<StoredChat> chats, int seq_len);

/// Each sample counts on from a random token, and wraps round at `period`.
std::unique_ptr<Dataset> make_counting_set(int period, int seq_len, Split split);

}  // namespace roundel::data
