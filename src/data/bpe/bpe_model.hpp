// The vocabulary and the merges of tokenizer.json, which turn one word into tokens.
#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/bpe/bpe_tokenizer.hpp"

namespace roundel::data {

/// This limit keeps a damaged id from sizing a huge allocation.
constexpr std::int32_t max_token_id = (1 << 24) - 1;

class BpeModel {
 public:
  /// A vocabulary that is not byte-level must be one of plain characters, with no merges. Throws
  /// InputError about `path` for anything else that is not supported.
  BpeModel(const nlohmann::json& description, bool is_byte_level, std::string path);

  /// Returns each token's bytes, by id.
  const std::vector<std::string>& spellings() const { return spellings_; }
  /// Returns -1 if no token has these bytes.
  std::int32_t find(std::string_view bytes) const;
  void encode(std::string_view word, EncodedText& encoded) const;

 private:
  struct Merge {
    std::uint32_t rank;
    std::int32_t result;
  };

  void read_vocabulary(const nlohmann::json& vocabulary);
  void read_merges(const nlohmann::json& merges, const nlohmann::json& vocabulary);
  /// Merges the tokens from `first` on, in place.
  void merge(std::vector<std::int32_t>& tokens, std::size_t first) const;

  std::string path_;
  bool is_byte_level_;
  bool ignores_merges_;  ///< A word that is in the vocabulary is taken whole.
  std::vector<std::string> spellings_;
  std::unordered_map<std::string, std::int32_t> ids_;
  std::array<std::int32_t, 256> byte_ids_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace roundel::data
