#include "data/bpe/added_tokens.hpp"

#include <algorithm>

#include "data/bpe/characters.hpp"
#include "data/bpe/regex.hpp"
#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

bool is_white_space(std::string_view character) {
  static const Regex space("\\s");
  return space.find(character).has_value();
}

bool is_word_character(std::string_view character) {
  static const Regex word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}])");
  return word.find(character).has_value();
}

}  // namespace

void AddedTokens::add(AddedToken token) {
  if (token.content.empty()) return;
  max_bytes_ = std::max(max_bytes_, token.content.size());
  auto& tokens = by_first_byte_[static_cast<std::uint8_t>(token.content[0])];
  const auto shorter = std::ranges::find_if(
      tokens, [&](const AddedToken& other) { return other.content.size() < token.content.size(); });
  tokens.insert(shorter, std::move(token));
}

const AddedToken* AddedTokens::match_at(std::string_view text, std::size_t offset) const {
  for (const AddedToken& token : by_first_byte_[static_cast<std::uint8_t>(text[offset])]) {
    if (text.substr(offset).starts_with(token.content)) return &token;
  }
  return nullptr;
}

bool AddedTokens::occur_in(std::string_view text) const {
  for (std::size_t offset = 0; offset < text.size(); ++offset) {
    if (match_at(text, offset) != nullptr) return true;
  }
  return false;
}

void AddedTokens::split(std::string_view text, const std::function<void(std::string_view)>& on_text,
                        const std::function<void(std::int32_t)>& on_token) const {
  const auto before = [&](std::size_t offset) {
    const std::size_t start = offset == 0 ? 0 : character_start(text, offset - 1);
    return text.substr(start, offset - start);
  };
  const auto after = [&](std::size_t offset) {
    return text.substr(offset,
                       offset == text.size() ? 0 : first_character(text.substr(offset)).length);
  };
  std::size_t done = 0;
  for (std::size_t offset = 0; max_bytes_ > 0 && offset < text.size();) {
    const AddedToken* token = match_at(text, offset);
    if (token == nullptr) {
      ++offset;
      continue;
    }
    std::size_t begin = offset;
    offset += token->content.size();
    if (token->single_word &&
        (is_word_character(before(begin)) || is_word_character(after(offset)))) {
      continue;
    }
    while (token->lstrip && begin > done && is_white_space(before(begin))) {
      begin -= before(begin).size();
    }
    if (begin > done) on_text(text.substr(done, begin - done));
    on_token(token->id);
    done = offset;
    while (token->rstrip && is_white_space(after(done))) done += after(done).size();
  }
  if (done < text.size()) on_text(text.substr(done));
}

}  // namespace roundel::data
