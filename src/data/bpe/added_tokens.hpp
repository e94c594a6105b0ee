// Finds a tokenizer's added tokens, such as <|endoftext|>, in text.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::data {

struct AddedToken {
  std::string content;
  std::int32_t id = 0;
  bool lstrip = false;  ///< The token swallows the white space before it.
  bool rstrip = false;
  bool single_word = false;  ///< The token does not match inside a word.
};

class AddedTokens {
 public:
  void add(AddedToken token);

  std::size_t max_bytes() const { return max_bytes_; }
  bool occur_in(std::string_view text) const;
  /// Visits the tokens and the text between them, in order. The leftmost, longest token wins.
  void split(std::string_view text, const std::function<void(std::string_view)>& on_text,
             const std::function<void(std::int32_t)>& on_token) const;

 private:
  const AddedToken* match_at(std::string_view text, std::size_t offset) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  ///< The longest come first.
  std::size_t max_bytes_ = 0;
};

}  // namespace roundel::data
