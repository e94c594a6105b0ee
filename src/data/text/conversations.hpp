// Reads conversations from the two files of the Cornell Movie-Dialogs Corpus, or from a file of
// tab-separated questions and answers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/formats/encoding.hpp"

namespace roundel::data {

/// In UTF-8. Each is the answer to the one before.
using Conversation = std::vector<std::string>;

struct Conversations {
  std::string source;
  std::vector<Conversation> all;
  std::vector<std::string> notes;  ///< What was left out, and why.
};

/// `path` is a Cornell folder or either of its files, or else the tab-separated file. Reads the
/// first `most`. Throws InputError, also if more than 1% of the lines are corrupt.
Conversations read_conversations(const std::string& path, std::int64_t most,
                                 const ReadOptions& options = {});

}  // namespace roundel::data
