// Gives the tokens of --data or --val-data, from the cache if they have been made before.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/language/chats.hpp"
#include "data/language/corpus.hpp"
#include "data/language/sources.hpp"
#include "data/language/token_file.hpp"

namespace roundel::data {

/// Holds a stream or chats, or neither for synthetic data. None of it depends on --seq-len.
struct TokenizedSources {
  CorpusSources sources;
  std::optional<TokenStream> stream = {};
  std::shared_ptr<const InputFile> chat_file = {};
  SharedArray<StoredChat> chats = {};
  std::int32_t largest_token = 0;
};

/// Throws InputError or SystemError.
TokenizedSources tokenize_sources(const CorpusOptions& options, Split split,
                                  std::vector<std::string>& notes);

}  // namespace roundel::data
