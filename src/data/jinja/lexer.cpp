#include "data/jinja/lexer.hpp"

#include <algorithm>

#include "data/formats/strings.hpp"
#include "data/jinja/python_text.hpp"
#include "data/jinja/value.hpp"

namespace roundel::data::jinja {
namespace {

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      std::size_t start = 0;
      while (start < rest_.size() && !is_one_of(rest_.substr(start, 2), {"{{", "{%", "{#"}))
        ++start;
      const bool starts_line = starts_line_;
      std::string_view text = take(start);
      const std::string_view opener = take(2);
      if (skip("-")) {
        text = strip_right(text);
      } else if (!skip("+") && is_one_of(opener, {"{%", "{#"})) {
        const std::size_t indent = text.rfind('\n') + 1;
        if ((indent > 0 || starts_line) && strip_left(text.substr(indent)).empty()) {
          text = text.substr(0, indent);
        }
      }
      if (!text.empty()) add(Token::Kind::text, text);
      if (opener == "{#") {
        read_comment();
      } else if (!opener.empty()) {
        read_tag(opener, opener == "{{" ? "}}" : "%}");
      }
    }
    add(Token::Kind::end, "");
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }
  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }
  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_spaces() { take(rest_.size() - strip_left(rest_).size()); }

  bool skip_closer(const std::string& closer) {
    if (skip('-' + closer)) {
      skip_spaces();
    } else if (skip(closer)) {
      if (closer != "}}") skip("\n");
    } else {
      return closer != "}}" && skip('+' + closer);
    }
    return true;
  }

  void read_comment() {
    if (rest_.find("#}") == std::string_view::npos) throw Error("a comment is not closed", line_);
    while (!skip_closer("#}")) take(1);
  }

  void read_tag(std::string_view opener, const std::string& closer) {
    constexpr std::string_view name_letters =
        "abcdefghijklmnopqrstuvwxyz_ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    add(Token::Kind::symbol, opener);
    const int first_line = line_;
    // The braces of nested dicts do not close the tag.
    int braces = 0;
    for (skip_spaces(); braces > 0 || !skip_closer(closer); skip_spaces()) {
      if (rest_.empty()) throw Error("a tag is not closed", first_line);
      const char first = rest_.front();
      if (first == '"' || first == '\'') {
        read_string(take(1));
      } else if (const auto word = take(rest_.find_first_not_of(name_letters)); !word.empty()) {
        add(first <= '9' ? Token::Kind::integer : Token::Kind::name, word);
      } else {
        braces += (first == '{') - (first == '}');
        const bool is_pair = is_one_of(rest_.substr(0, 2), {"==", "!=", "<=", ">=", "//", "**"});
        add(Token::Kind::symbol, take(is_pair ? 2 : 1));
      }
    }
    add(Token::Kind::symbol, closer);
  }

  void read_string(std::string_view quote) {
    const int first_line = line_;
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) throw Error("a string is not closed", first_line);
      if (!skip("\\")) {
        text += take(1);
      } else if (!rest_.empty() && !skip("\n")) {
        append_escape(text, take(1).front());
      }
    }
    add(Token::Kind::string, text);
  }

  void append_escape(std::string& text, char letter) {
    if (const auto index = std::string_view("abfnrtv\\'\"").find(letter); index < 10) {
      text += "\a\b\f\n\r\t\v\\'\""[index];
    } else if (const auto width = std::string_view("xuU").find(letter); width < 3) {
      const auto code = to_number<std::uint32_t>(take(2U << width), 16);
      if (!code || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff)) {
        throw Error("a string has a bad escape", line_);
      }
      append_utf8(text, *code);
    } else if (letter == 'N' || (letter >= '0' && letter <= '7') || (letter & 0x80) != 0) {
      refuse("the escape " + quoted_excerpt(std::string{'\\', letter}), line_);
    } else {
      text += {'\\', letter};
    }
  }

  std::string_view rest_;
  int line_ = 1;
  bool starts_line_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (source.size() > 1 << 20) throw Error("the template is larger than 1 MiB", 1);
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

}  // namespace roundel::data::jinja
