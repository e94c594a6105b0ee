#include "data/text/tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <clocale>
#include <cwctype>
#include <memory>
#include <stdexcept>
#include <tuple>

#include "data/formats/strings.hpp"
#include "roundel/train/input_error.hpp"
#include "roundel/train/samples.hpp"

namespace roundel::data {
namespace {

using CodePoint = utf8proc_int32_t;

/// A set of characters in PCRE2's notation. PCRE2 knows their scripts, and utf8proc does not.
class CharacterSet {
 public:
  explicit CharacterSet(const char* pattern) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern), PCRE2_ZERO_TERMINATED,
                              PCRE2_UTF | PCRE2_ANCHORED, &error, &offset, nullptr));
    if (!code_ || !match_) throw std::runtime_error(std::string("PCRE2 cannot compile ") + pattern);
  }

  bool contains(CodePoint code) {
    utf8proc_uint8_t bytes[4];
    const auto length = static_cast<PCRE2_SIZE>(utf8proc_encode_char(code, bytes));
    return pcre2_match(code_.get(), bytes, length, 0, 0, match_.get(), nullptr) >= 0;
  }

 private:
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

/// Accepts Chinese and Japanese, with their punctuation and the length marks that they share.
bool is_east_asian(CodePoint code) {
  thread_local CharacterSet set(
      R"([\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\x{3001}-\x{303F}\x{30FB}\x{30FC})"
      R"(\x{FF61}-\x{FF9F}]|(?=\p{P})[\x{FF01}-\x{FF60}])");
  return code >= 0x2E80 && set.contains(code);
}

bool is_written_without_spaces(CodePoint code) {
  thread_local CharacterSet set(
      R"([\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Tai_Viet}])");
  return code >= 0xE00 && (is_east_asian(code) || set.contains(code));
}

enum class CharacterKind : std::uint8_t { space, invisible, mark, letter, sign };

CharacterKind kind_of(CodePoint code) {
  const utf8proc_property_t& property = *utf8proc_get_property(code);
  switch (property.category) {
    case UTF8PROC_CATEGORY_LU:
    case UTF8PROC_CATEGORY_LL:
    case UTF8PROC_CATEGORY_LT:
    case UTF8PROC_CATEGORY_LM:
    case UTF8PROC_CATEGORY_LO:
    case UTF8PROC_CATEGORY_ND:
    case UTF8PROC_CATEGORY_NL:
      return is_written_without_spaces(code) ? CharacterKind::sign : CharacterKind::letter;
    case UTF8PROC_CATEGORY_MN:
    case UTF8PROC_CATEGORY_MC:
    case UTF8PROC_CATEGORY_ME:
      return CharacterKind::mark;
    case UTF8PROC_CATEGORY_ZS:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP:
    case UTF8PROC_CATEGORY_CC:
      return CharacterKind::space;
    case UTF8PROC_CATEGORY_CF:
      if (code == U'\u200B' || code == U'\uFEFF') return CharacterKind::space;
      // Joiners belong to their word, unlike soft hyphens and marks of direction.
      return property.boundclass == UTF8PROC_BOUNDCLASS_EXTEND ||
                     property.boundclass == UTF8PROC_BOUNDCLASS_ZWJ
                 ? CharacterKind::mark
                 : CharacterKind::invisible;
    default:
      return CharacterKind::sign;
  }
}

/// Word processors curl the quotes that people type, and both forms should be one token.
char32_t straighten_quote(char32_t code) {
  if (code == U'‘' || code == U'’') return '\'';
  return code == U'“' || code == U'”' ? '"' : code;
}

bool drop_tag(std::string_view& text) {
  if (text.front() != '<') return false;
  for (const std::string_view tag : {"<b>", "<i>", "<u>", "</b>", "</i>", "</u>"}) {
    if (lower_case(text.substr(0, tag.size())) != tag) continue;
    text.remove_prefix(tag.size());
    return true;
  }
  return false;
}

/// Gives the characters composed and in lower case, without tags and invisible ones.
std::vector<CodePoint> normalized_characters(std::string_view text) {
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
  const std::string composed = is_ascii ? "" : to_nfc(text);
  std::vector<CodePoint> codes;
  codes.reserve(text.size());
  for (std::string_view rest = is_ascii ? text : composed; !rest.empty();) {
    if (drop_tag(rest)) continue;
    const auto code = static_cast<CodePoint>(straighten_quote(take_character(rest)));
    if (is_ascii || kind_of(code) != CharacterKind::invisible)
      codes.push_back(utf8proc_tolower(code));
  }
  if (!is_ascii) {
    // Some letters, such as ǰ, have a composed form only in lower case.
    codes.resize(utf8proc_normalize_utf32(
        codes.data(), std::ssize(codes),
        static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE)));
  }
  return codes;
}

bool takes_space_between(CodePoint left, CodePoint right) {
  constexpr std::u32string_view closing = U".,!?;:%…،؛؟۔।॥";
  if (closing.find(static_cast<char32_t>(right)) != std::u32string_view::npos ||
      utf8proc_category(right) == UTF8PROC_CATEGORY_PE) {
    return false;
  }
  if (left == U'¿' || left == U'¡' || utf8proc_category(left) == UTF8PROC_CATEGORY_PS) return false;
  // Only in a vocabulary of version 1 can a word start with a mark.
  if (kind_of(left) == CharacterKind::mark || kind_of(right) == CharacterKind::mark) return false;
  if (is_east_asian(left) || is_east_asian(right)) return false;
  return !is_written_without_spaces(left) || !is_written_without_spaces(right);
}

constexpr const char* words_key = "roundel.vocabulary";
constexpr const char* rules_key = "roundel.text_rules";
constexpr std::string_view mark_start = "<rules ";

std::string rules_mark(std::string_view number) {
  return std::string(mark_start).append(number) + '>';
}

/// Removes the mark from the end of a vocabulary's text, and returns its number, or "".
std::string_view take_rules_number(std::string_view& text) {
  const std::string_view last = text.substr(text.rfind('\n') + 1);
  if (!last.starts_with(mark_start) || !last.ends_with('>')) return "";
  text.remove_suffix(last.size());
  return last.substr(mark_start.size(), last.size() - mark_start.size() - 1);
}

}  // namespace

std::vector<std::string> split_words(std::string_view text) {
  const std::vector<CodePoint> codes = normalized_characters(text);
  std::vector<std::string> words;
  CharacterKind last_kind = CharacterKind::space;  // This is the kind of the last cluster's base.
  utf8proc_int32_t cluster_state = 0;
  for (std::size_t at = 0; at < codes.size(); ++at) {
    CodePoint code = codes[at];
    CharacterKind kind = kind_of(code);
    // Most text is ASCII, where each character is a cluster.
    if (code < 0x80) cluster_state = 0;
    const bool starts_cluster =
        code < 0x80 ||
        utf8proc_grapheme_break_stateful(at > 0 ? codes[at - 1] : ' ', code, &cluster_state);
    const bool in_word = last_kind == CharacterKind::letter;
    const auto letter_follows = [&] {
      return at + 1 < codes.size() && kind_of(codes[at + 1]) == CharacterKind::letter;
    };
    if (code == '\'' && in_word && letter_follows()) kind = CharacterKind::letter;
    if (code == U'σ' && in_word && !letter_follows()) code = U'ς';  // Greek has a final sigma.

    if (kind == CharacterKind::space) {
      last_kind = kind;
    } else if (last_kind != CharacterKind::space &&
               (kind == CharacterKind::mark || !starts_cluster)) {
      append_utf8(words.back(), code);
    } else if (kind != CharacterKind::mark) {
      append_utf8(kind == CharacterKind::letter && in_word ? words.back() : words.emplace_back(),
                  code);
      last_kind = kind;
    }
  }
  return words;
}

std::vector<std::string> split_words_version_1(std::string_view text) {
  static const auto locale = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (locale == nullptr) throw std::runtime_error("this vocabulary needs the locale C.UTF-8");
  const auto take = [](std::string_view& rest) -> char32_t {
    return ::towlower_l(straighten_quote(take_character(rest)), locale);
  };
  const auto is_letter = [](char32_t code) {
    const bool accent = code >= 0x300 && code < 0x370;
    const bool ideograph = code >= 0x3040 && code < 0xA000;
    return accent || (!ideograph && ::iswalnum_l(code, locale) != 0);
  };
  const auto is_blank = [](char32_t code) {
    constexpr std::u32string_view unbroken = U"\u00A0\u200B\u202F\uFEFF";
    return code <= ' ' || unbroken.find(code) != std::u32string_view::npos ||
           ::iswspace_l(code, locale) != 0;
  };
  std::vector<std::string> words;
  bool in_word = false;
  while (!text.empty()) {
    if (drop_tag(text)) continue;
    const char32_t code = take(text);
    std::string_view ahead = text;
    const bool letter =
        is_letter(code) || (code == '\'' && in_word && !ahead.empty() && is_letter(take(ahead)));
    if (!is_blank(code)) append_utf8(letter && in_word ? words.back() : words.emplace_back(), code);
    in_word = letter;
  }
  return words;
}

std::string join_words(const std::vector<std::string>& words) {
  std::string text;
  CodePoint previous = 0;
  for (const std::string& word : words) {
    if (word.empty()) continue;
    std::string_view rest = word;
    const auto first = static_cast<CodePoint>(take_character(rest));
    if (!text.empty() && takes_space_between(previous, first)) text += ' ';
    text += word;
    previous = first;
  }
  return text;
}

Vocabulary::Vocabulary(const WordCounts& counts, int max_size) {
  for (const char* special : {"<pad>", "<start>", "<end>", "<unknown>"}) add(special);
  std::vector<std::pair<std::string, std::int64_t>> ranked(counts.begin(), counts.end());
  std::sort(ranked.begin(), ranked.end(), [](const auto& left, const auto& right) {
    return std::tie(right.second, left.first) < std::tie(left.second, right.first);
  });
  for (auto next = ranked.begin(); next != ranked.end() && size() < max_size; ++next)
    add(next->first);
}

Vocabulary::Vocabulary(std::string_view text) {
  const std::string_view number = take_rules_number(text);
  if (number.empty()) {
    rules_ = TextRules::version_1;
  } else if (number == "1") {
    rules_ = TextRules::version_1_words;
  } else if (number != "2") {
    throw InputError("the saved vocabulary", "has the text rules " + quoted_excerpt(number) +
                                                 ", which need a later version of Roundel");
  }
  while (!text.empty()) add(std::string(take_line(text)));
}

void Vocabulary::start_new_run() {
  if (rules_ == TextRules::version_1) rules_ = TextRules::version_1_words;
}

void Vocabulary::add(std::string word) {
  tokens_.emplace(word, size());
  words_.push_back(std::move(word));
}

std::string Vocabulary::text() const {
  std::string text;
  for (const std::string& word : words_) text.append(word) += '\n';
  if (rules_ == TextRules::version_1) return text;
  return text + rules_mark(rules_ == TextRules::version_2 ? "2" : "1");
}

int Vocabulary::encode(std::string_view sentence, bool is_answer,
                       std::span<std::int32_t> tokens) const {
  std::fill(tokens.begin(), tokens.end(), nn::padding_token);
  std::size_t length = 0;
  const auto split = rules_ == TextRules::version_2 ? split_words : split_words_version_1;
  for (const std::string& word : split(sentence)) {
    if (length == tokens.size()) break;
    const auto found = tokens_.find(word);
    tokens[length++] = found != tokens_.end() && found->second >= nn::first_word
                           ? found->second
                           : nn::unknown_token;
  }
  if (is_answer && length < tokens.size()) tokens[length++] = nn::end_token;
  return static_cast<int>(length);
}

std::map<std::string, std::string> vocabulary_metadata(std::string_view text) {
  std::map<std::string, std::string> metadata;
  if (const auto number = take_rules_number(text); !number.empty()) metadata[rules_key] = number;
  if (!text.empty()) metadata[words_key] = text;
  return metadata;
}

std::string vocabulary_text(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(words_key)) return "";
  std::string text = metadata.at(words_key);
  if (!metadata.contains(rules_key)) return text;
  if (!text.ends_with('\n')) text += '\n';
  return text + rules_mark(metadata.at(rules_key));
}

}  // namespace roundel::data
