// Byte-level BPE, from the tokenizer files of a Hugging Face folder.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/bpe/chat_template.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {

/// The contents of files, by their names.
using FileContents = std::map<std::string, std::string>;

/// The tokens of one or more texts. Only one tokenizer may append to it.
struct EncodedText {
  std::vector<std::int32_t> tokens;
  std::int64_t dropped_bytes = 0;  ///< The vocabulary lacks these, so they have no tokens.
  /// Says where in `tokens` each word begins and ends, so that it is merged only once.
  std::unordered_map<std::string, std::pair<std::size_t, std::size_t>> known_words;
};

/// A vocabulary of characters lacks one of the text's.
class UnknownCharacter : public InputError {
 public:
  UnknownCharacter(const std::string& path, std::string_view unknown);

  std::string character;
};

/// Any thread may call any method. Failures are InputErrors or SystemErrors.
class BpeTokenizer {
 public:
  /// Reads tokenizer.json and the files that go with it.
  static BpeTokenizer open(const std::string& folder);
  /// `folder` only names the files in messages.
  BpeTokenizer(FileContents files, const std::string& folder);

  /// What a saved model's folder needs, so that Transformers finds the same tokenizer there.
  const FileContents& files() const;
  /// One more than the largest token.
  int size() const;

  /// Encodes UTF-8, and adds no special token.
  std::vector<std::int32_t> encode(std::string_view text) const;
  /// Does the same, and appends the tokens to `encoded`.
  void encode(std::string_view text, EncodedText& encoded) const;
  /// Returns an offset after `from` at which the text can be cut, so that encoding the two parts
  /// gives the tokens of the whole, however the text goes on. Returns npos if it knows of none.
  std::size_t find_cut(std::string_view text, std::size_t from) const;
  /// What Transformers puts before a text when it adds special tokens, such as Llama 3's BOS.
  const std::vector<std::int32_t>& prefix() const;
  /// The token's bytes, which may be part of a character. Empty if there is no such token.
  std::string decode(std::int32_t token) const;
  bool is_special(std::int32_t token) const;
  /// The `eos_token`, or -1 if there is none.
  std::int32_t eos() const;

  bool has_chat_template() const;
  /// Throws if there is none, or if it cannot be rendered.
  ChatTemplate chat_template() const;

 private:
  struct Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace roundel::data
