// Cuts UTF-8 text into the words that a model of dialogues reads, and puts them back together.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace roundel::data {

/// Words come composed (NFC) and in lower case, and a grapheme cluster is never cut. A word is a
/// run of letters and digits, with any apostrophes inside it. Every other sign is a word of its
/// own, and so is each letter of a script without spaces, such as Chinese or Thai. The tags <b>,
/// <i> and <u> are dropped.
std::vector<std::string> split_words(std::string_view text);

/// Cuts text as Roundel 0.1.0 did, for the vocabularies that it saved. This must never change.
std::vector<std::string> split_words_version_1(std::string_view text);

/// Puts spaces between words, except around punctuation and in scripts that have none.
std::string join_words(const std::vector<std::string>& words);

}  // namespace roundel::data
