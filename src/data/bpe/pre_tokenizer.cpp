#include "data/bpe/pre_tokenizer.hpp"

#include "data/bpe/json_fields.hpp"

namespace roundel::data {
namespace {

// None of these patterns looks behind, and each looks ahead only after white space. A match that
// holds a letter or a digit goes on only with more of them. So the words before such an ending do
// not depend on the text after it, or the reverse.
constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

PreTokenizer::PreTokenizer(const nlohmann::json& description, const std::string& path) {
  if (!description.is_null()) add(description, path);
}

void PreTokenizer::add(const nlohmann::json& description, const std::string& path) {
  const std::string type = json_text(description, "type");
  if (is_byte_level_) {
    refuse_tokenizer_feature(path, "the pre-tokenizer " + type + " after ByteLevel");
  }
  if (type == "Sequence") {
    for (const nlohmann::json& step : description.at("pretokenizers")) add(step, path);
  } else if (type == "Digits") {
    const bool is_individual = json_field_or(description, "individual_digits", false);
    steps_.push_back({Regex(is_individual ? "\\p{N}" : "\\p{N}+")});
  } else if (type == "Split") {
    add_split(description, path);
  } else if (type == "ByteLevel") {
    is_byte_level_ = true;
    adds_prefix_space_ = json_field_or(description, "add_prefix_space", true);
    steps_.push_back({.pattern = std::nullopt, .adds_prefix_space = adds_prefix_space_});
    if (!json_field_or(description, "use_regex", true)) return;
    steps_.back().pattern.emplace(gpt2_pattern);
    has_known_pattern_ = true;
  } else {
    refuse_tokenizer_feature(path, "the pre-tokenizer " + type);
  }
}

void PreTokenizer::add_split(const nlohmann::json& description, const std::string& path) {
  const std::string behavior = json_text(description, "behavior");
  if (behavior != "Isolated" && behavior != "Removed") {
    refuse_tokenizer_feature(path, "a Split with the behavior " + behavior);
  }
  const bool is_inverted = json_field_or(description, "invert", false);
  const nlohmann::json& pattern = description.at("pattern");
  const std::string source = json_text(pattern, "Regex");
  steps_.push_back({.pattern = pattern.contains("Regex")
                                   ? Regex(source, path)
                                   : Regex::literal(json_text(pattern, "String"), path),
                    .keeps_matches = behavior == "Isolated" || is_inverted,
                    .keeps_gaps = behavior == "Isolated" || !is_inverted});
  const bool is_known =
      source == gpt2_pattern || source == llama3_pattern || source == qwen2_pattern;
  (is_known ? has_known_pattern_ : has_unknown_pattern_) = true;
}

void PreTokenizer::split_from(std::size_t index, std::string_view text, const Visit& visit) const {
  if (text.empty()) return;
  if (index == steps_.size()) return visit(text);
  const Step& step = steps_[index];
  std::string spaced;
  if (step.adds_prefix_space && !text.starts_with(' ')) text = spaced.append(1, ' ').append(text);
  std::size_t done = 0;
  while (const auto match = step.pattern ? step.pattern->find(text, done) : std::nullopt) {
    if (step.keeps_gaps) split_from(index + 1, text.substr(done, match->begin - done), visit);
    if (step.keeps_matches) {
      split_from(index + 1, text.substr(match->begin, match->end - match->begin), visit);
    }
    done = match->end;
  }
  if (step.keeps_gaps) split_from(index + 1, text.substr(done), visit);
}

}  // namespace roundel::data
