#include "data/bpe/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <array>
#include <cstdint>

#include "data/formats/strings.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {
namespace {

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

[[noreturn]] void refuse_pattern(const std::string& path, std::string_view pattern,
                                 const std::string& cause) {
  throw InputError(
      path, fmt::format("the pattern {} is not supported: {}", quoted_excerpt(pattern), cause));
}

/// Hugging Face's engine is Oniguruma, whose \s leaves out U+180E, and which gives other meanings
/// to a few constructs that PCRE2 accepts.
std::string from_oniguruma(std::string_view pattern, const std::string& path) {
  std::string result;
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    std::size_t length = rest.starts_with('\\') ? 2 : 1;
    if (rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{")) {
      length = std::min(rest.find('}'), rest.size() - 1) + 1;
    }
    const std::string_view item = rest.substr(0, length);
    if (item == "\\h" || item == "\\H" || item == "\\w" || item == "\\W" || item == "\\b" ||
        item == "\\B" ||
        (in_class ? item == "[" || rest.starts_with("&&")
                  : rest.starts_with("}+") || rest.starts_with("{,") || rest.starts_with("(?m"))) {
      refuse_pattern(path, pattern, "it uses " + quoted_excerpt(rest.substr(0, 2)));
    }
    if (item == "[" || item == "]") in_class = item == "[";
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    rest.remove_prefix(item.size());
  }
  return result;
}

struct MatchState {
  // The default limit on backtracking would fail on a run of ten million spaces.
  MatchState() { pcre2_set_match_limit(context.get(), UINT32_MAX); }

  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Regex::Regex(std::string_view pattern, const std::string& path) {
  const std::string source = from_oniguruma(pattern, path);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) refuse_pattern(path, pattern, pcre2_message(error));
  std::uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) refuse_pattern(path, pattern, "it can match an empty text");
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // If this fails, PCRE2 interprets instead.
}

Regex Regex::literal(std::string_view text, const std::string& path) {
  std::string pattern;
  while (!text.empty()) pattern += fmt::format("\\x{{{:x}}}", std::uint32_t{take_character(text)});
  return Regex(pattern, path);
}

std::optional<Regex::Match> Regex::find(std::string_view text, std::size_t from) const {
  if (from >= text.size()) return std::nullopt;
  thread_local const MatchState state;
  const int result =
      pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                  PCRE2_NO_UTF_CHECK, state.data.get(), state.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    throw InputError("the tokenizer's pattern", fmt::format("{}, at {}", pcre2_message(result),
                                                            quoted_excerpt(text.substr(from))));
  }
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(state.data.get());
  return Match{offsets[0], offsets[1]};
}

}  // namespace roundel::data
