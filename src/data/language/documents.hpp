// Tokenizes text files and JSON lines on all cores, in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/bpe/bpe_tokenizer.hpp"
#include "data/formats/text_file.hpp"

namespace roundel::data {

/// Encodes what a user's file holds, so that errors and notes say where in it the cause lies.
class SourceEncoder {
 public:
  /// Every token must be below `vocab_size`, unless that is 0.
  SourceEncoder(const BpeTokenizer& tokenizer, int vocab_size)
      : tokenizer_(tokenizer), vocab_size_(vocab_size) {}

  /// Appends to `encoded`. The text starts on `line`, and stays on it unless `spans_lines`.
  void encode(std::string_view text, bool adds_eos, const std::string& path, std::int64_t line,
              bool spans_lines, EncodedText& encoded) const;

 private:
  const BpeTokenizer& tokenizer_;
  int vocab_size_;
};

/// Counts the bytes that a vocabulary lacks.
struct DroppedBytes {
  std::int64_t count = 0;
  std::string first_path = {};

  void add(std::int64_t bytes, const std::string& path);
  void add_note(std::vector<std::string>& notes) const;
};

struct DocumentTotals {
  std::int64_t documents = 0;
  std::int64_t tokens = 0;
  std::int32_t largest_token = 0;
  std::vector<std::string> notes = {};
};

/// Passes the tokens to `write` in order. A document is a JSON line or any other whole file, and is
/// followed by the tokenizer's eos if it has one. Throws InputError or SystemError.
DocumentTotals encode_documents(const std::vector<std::string>& paths, const Encoding& encoding,
                                const BpeTokenizer& tokenizer, int vocab_size,
                                const std::function<void(std::span<const std::int32_t>)>& write);

}  // namespace roundel::data
