// Reads llm.c's and nanoGPT's token files, and writes llm.c's.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/formats/shard_files.hpp"
#include "data/language/partial_file.hpp"

namespace roundel::data {

/// Says where the tokens lie in a file.
struct TokenLayout {
  std::uint64_t offset = 0;
  std::int64_t width = 2;  ///< A token has this many bytes.
  std::int64_t count = 0;
};

inline int token_width(int vocabulary_size) { return vocabulary_size > 65536 ? 4 : 2; }

/// `file` is a PartialFile or an IndexWriter.
void append_tokens(auto& file, std::span<const std::int32_t> tokens, int width) {
  if (width == 4) return file.append_values(tokens);
  const std::vector<std::uint16_t> narrow(tokens.begin(), tokens.end());
  file.append_values(std::span(narrow));
}

/// The tokens of several files, end to end. Any thread may read.
class TokenStream {
 public:
  /// Every token must be below `vocab_size`, unless that is 0.
  TokenStream(std::shared_ptr<const ShardFiles> files, std::vector<TokenLayout> layouts,
              int vocab_size);

  std::int64_t size() const { return starts_.back(); }
  const ShardFiles& files() const { return *files_; }
  const std::vector<TokenLayout>& layouts() const { return layouts_; }
  /// Throws InputError, with the file and the place, for a token outside the vocabulary.
  void read(std::int64_t first, std::span<std::int32_t> tokens) const;
  /// Reads every token, and returns the largest.
  std::int32_t scan() const;

 private:
  std::shared_ptr<const ShardFiles> files_;
  std::vector<TokenLayout> layouts_;
  std::vector<std::int64_t> starts_{0};
  int vocab_size_;
};

/// Checks the files' headers and sizes. Throws InputError or SystemError.
TokenStream open_token_files(const std::vector<std::string>& paths, int vocab_size);

/// No file appears or changes before finish(). Failures are those of PartialFile, or InputErrors.
class TokenFileWriter {
 public:
  TokenFileWriter(const std::string& path, int vocabulary_size);

  std::int64_t count() const { return count_; }
  void add(std::span<const std::int32_t> tokens);
  void finish();

 private:
  std::string path_;
  PartialFile file_;
  int width_;
  std::int64_t count_ = 0;
};

}  // namespace roundel::data
