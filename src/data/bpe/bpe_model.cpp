#include "data/bpe/bpe_model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <queue>
#include <span>

#include "data/bpe/json_fields.hpp"
#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

std::uint64_t pair_key(std::int32_t left, std::int32_t right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 | static_cast<std::uint32_t>(right);
}

/// GPT-2 spells a printable byte as itself, and the others as U+0100 onwards. Returns nothing if
/// the token has any other character.
std::optional<std::string> bytes_of_token(std::string_view token) {
  static const std::array<int, 324> byte_of_character = [] {
    std::array<int, 324> table{};
    table.fill(-1);
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      table[is_printable ? byte : spare++] = byte;
    }
    return table;
  }();
  std::string bytes;
  while (!token.empty()) {
    const char32_t code = take_character(token);
    if (code >= byte_of_character.size() || byte_of_character[code] < 0) return std::nullopt;
    bytes += static_cast<char>(byte_of_character[code]);
  }
  return bytes;
}

}  // namespace

BpeModel::BpeModel(const nlohmann::json& description, bool is_byte_level, std::string path)
    : path_(std::move(path)),
      is_byte_level_(is_byte_level),
      ignores_merges_(json_field_or(description, "ignore_merges", false)) {
  if (const std::string type = json_text(description, "type"); !type.empty() && type != "BPE") {
    refuse_tokenizer_feature(path_, "the model " + type);
  }
  if (json_field_or(description, "byte_fallback", false)) {
    refuse_tokenizer_feature(path_, "byte_fallback, as SentencePiece does");
  }
  if (json_field_or(description, "dropout", 0.0) != 0) refuse_tokenizer_feature(path_, "dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!json_text(description, affix).empty()) refuse_tokenizer_feature(path_, affix);
  }
  const nlohmann::json& merges = description.at("merges");
  if (!is_byte_level && (!merges.empty() || ignores_merges_)) {
    refuse_tokenizer_feature(path_, "merges without the pre-tokenizer ByteLevel");
  }
  read_vocabulary(description.at("vocab"));
  read_merges(merges, description.at("vocab"));
  const bool has_every_byte = is_byte_level && std::ranges::count(byte_ids_, -1) == 0;
  if (!has_every_byte && !json_text(description, "unk_token").empty()) {
    refuse_tokenizer_feature(path_, "an unk_token for what its vocabulary lacks");
  }
}

void BpeModel::read_vocabulary(const nlohmann::json& vocabulary) {
  for (const auto& [token, value] : vocabulary.get_ref<const nlohmann::json::object_t&>()) {
    const auto id = value.get<std::int64_t>();
    if (id < 0 || id > max_token_id) {
      throw InputError(path_, fmt::format("gives {} the id {}", quoted_excerpt(token), id));
    }
    const std::optional<std::string> bytes = is_byte_level_ ? bytes_of_token(token) : token;
    if (id >= std::ssize(spellings_)) spellings_.resize(id + 1);
    spellings_[id] = bytes.value_or(token);
    if (bytes) ids_.emplace(*bytes, static_cast<std::int32_t>(id));
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = find(std::string(1, static_cast<char>(byte)));
  }
}

void BpeModel::read_merges(const nlohmann::json& merges, const nlohmann::json& vocabulary) {
  std::uint32_t rank = 0;
  const auto id_of = [&](const std::string& token) {
    const auto found = vocabulary.find(token);
    if (found != vocabulary.end()) return found->get<std::int32_t>();
    throw InputError(path_, fmt::format("merge {} needs the token {}, which the vocabulary lacks",
                                        rank + 1, quoted_excerpt(token)));
  };
  merges_.reserve(merges.size());
  for (const nlohmann::json& entry : merges) {
    std::string left;
    std::string right;
    if (entry.is_string()) {
      const auto& both = entry.get_ref<const std::string&>();
      if (both.starts_with("#version")) continue;
      left = both.substr(0, both.find(' '));
      right = both.substr(std::min(left.size() + 1, both.size()));
    } else {
      entry.at(0).get_to(left);
      entry.at(1).get_to(right);
    }
    const Merge result{rank, id_of(left + right)};
    merges_[pair_key(id_of(left), id_of(right))] = result;
    ++rank;
  }
}

std::int32_t BpeModel::find(std::string_view bytes) const {
  const auto found = ids_.find(std::string(bytes));
  return found == ids_.end() ? -1 : found->second;
}

void BpeModel::encode(std::string_view word, EncodedText& encoded) const {
  std::vector<std::int32_t>& tokens = encoded.tokens;
  if (!is_byte_level_) {
    while (!word.empty()) {
      const std::string_view character = word.substr(0, first_character(word).length);
      const std::int32_t id =
          character.size() == 1 ? byte_ids_[static_cast<std::uint8_t>(word[0])] : find(character);
      if (id < 0) throw UnknownCharacter(path_, character);
      tokens.push_back(id);
      word.remove_prefix(character.size());
    }
    return;
  }
  std::string key(word);
  if (const auto known = encoded.known_words.find(key); known != encoded.known_words.end()) {
    const auto [begin, end] = known->second;
    for (std::size_t index = begin; index < end; ++index) tokens.push_back(tokens[index]);
    return;
  }
  if (const std::int32_t whole = ignores_merges_ ? find(word) : -1; whole >= 0) {
    return tokens.push_back(whole);
  }
  const std::size_t first = tokens.size();
  for (const char byte : word) {
    if (const std::int32_t id = byte_ids_[static_cast<std::uint8_t>(byte)]; id >= 0) {
      tokens.push_back(id);
    }
  }
  const std::size_t dropped = word.size() - (tokens.size() - first);
  encoded.dropped_bytes += static_cast<std::int64_t>(dropped);
  merge(tokens, first);
  // A word that lost bytes is not remembered, so that they are counted each time.
  if (dropped == 0) encoded.known_words.emplace(std::move(key), std::pair(first, tokens.size()));
}

// The symbols form a linked list, and a heap yields the pair of the lowest rank, leftmost first. So
// a word of n bytes takes n log n steps.
void BpeModel::merge(std::vector<std::int32_t>& tokens, std::size_t first) const {
  const std::span symbols = std::span(tokens).subspan(first);
  const std::size_t none = symbols.size();
  if (symbols.size() < 2) return;
  struct Links {
    std::size_t previous;
    std::size_t next;
  };
  std::vector<Links> links(symbols.size());
  const auto merge_at = [&](std::size_t left) -> const Merge* {
    if (left == none || symbols[left] < 0 || links[left].next == none) return nullptr;
    const auto found = merges_.find(pair_key(symbols[left], symbols[links[left].next]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Candidate = std::pair<std::uint32_t, std::size_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto offer = [&](std::size_t left) {
    if (const Merge* found = merge_at(left)) candidates.emplace(found->rank, left);
  };
  for (std::size_t index = 0; index < symbols.size(); ++index) {
    links[index] = {index == 0 ? none : index - 1, index + 1};
    offer(index);
  }
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* found = merge_at(left);
    if (found == nullptr || found->rank != rank) continue;  // An earlier merge took one of the two.
    const std::size_t right = links[left].next;
    symbols[left] = found->result;
    symbols[right] = -1;
    links[left].next = links[right].next;
    if (links[left].next != none) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  tokens.resize(first + (std::remove(symbols.begin(), symbols.end(), -1) - symbols.begin()));
}

}  // namespace roundel::data
