// Cuts text into the words that BPE merges within, as the `pre_tokenizer` of tokenizer.json says.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "data/bpe/regex.hpp"

namespace roundel::data {

class PreTokenizer {
 public:
  using Visit = std::function<void(std::string_view word)>;

  /// Throws InputError about `path` for a step that is not supported.
  PreTokenizer(const nlohmann::json& description, const std::string& path);

  bool is_byte_level() const { return is_byte_level_; }
  bool adds_prefix_space() const { return adds_prefix_space_; }
  /// Returns whether a letter or digit always ends a word if a space, a newline or punctuation
  /// follows, whatever else surrounds it. That is proven only for the patterns that we know.
  bool ends_words_after_letters() const { return has_known_pattern_ && !has_unknown_pattern_; }

  void split(std::string_view text, const Visit& visit) const { split_from(0, text, visit); }

 private:
  struct Step {
    std::optional<Regex> pattern;
    bool keeps_matches = true;
    bool keeps_gaps = true;
    bool adds_prefix_space = false;
  };

  void add(const nlohmann::json& description, const std::string& path);
  void add_split(const nlohmann::json& description, const std::string& path);
  void split_from(std::size_t index, std::string_view text, const Visit& visit) const;

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
  bool adds_prefix_space_ = false;
  bool has_known_pattern_ = false;
  bool has_unknown_pattern_ = false;
};

}  // namespace roundel::data
