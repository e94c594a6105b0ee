// Unicode regular expressions as tokenizer.json spells them, run by PCRE2.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace roundel::data {

/// Any thread may search.
class Regex {
 public:
  struct Match {
    std::size_t begin;
    std::size_t end;
  };

  /// Throws InputError about `path` for a pattern that PCRE2 would not read as Oniguruma does.
  explicit Regex(std::string_view pattern, const std::string& path = "a built-in pattern");
  static Regex literal(std::string_view text, const std::string& path);

  /// Returns the first match at or after `from`, which is never empty. `text` must be valid UTF-8.
  std::optional<Match> find(std::string_view text, std::size_t from = 0) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace roundel::data
