#include "data/jinja/parser.hpp"

#include <algorithm>
#include <utility>

#include "data/formats/strings.hpp"
#include "data/jinja/lexer.hpp"
#include "data/jinja/python_text.hpp"

namespace roundel::data::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)) {}

  // Reads up to one of the tags `ends`, whose name the caller takes, or else the whole template.
  Node block(std::initializer_list<std::string_view> ends) {
    const Nesting nesting(*this);
    Node result = make(Kind::block);
    while (peek().kind != Token::Kind::end) {
      if (peek().kind == Token::Kind::text) {
        add(result, literal(Value::string(take().text)));
      } else if (skip("{{")) {
        add(result, expression());
        expect("}}");
      } else {
        expect("{%");
        if (at(ends)) return result;
        add(result, statement());
        expect("%}");
      }
    }
    if (ends.size() != 0)
      throw Error("{% " + std::string(*ends.begin()) + " %} is missing", line());
    return result;
  }

 private:
  using Kind = Node::Kind;
  // These are the levels of precedence, from the loosest.
  enum Level { disjunction, conjunction, negation, comparison, sum, concatenation, product, power };

  struct Nesting {
    explicit Nesting(Parser& parser) : depth(++parser.depth_) { parser.check_depth(depth); }
    ~Nesting() { --depth; }
    int& depth;
  };
  void check_depth(int depth) const {
    if (depth > max_depth) throw Error("the template is nested too deeply", line());
  }

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() { return tokens_[std::min(next_++, tokens_.size() - 1)]; }
  int line() const { return tokens_[std::clamp<std::size_t>(next_, 1, tokens_.size()) - 1].line; }
  bool at(std::initializer_list<std::string_view> words, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::symbol || token.kind == Token::Kind::name) &&
           is_one_of(token.text, words);
  }
  bool skip(std::string_view word) { return at({word}) && !take().text.empty(); }
  [[noreturn]] void expected(const std::string& what) const {
    throw Error("expected " + what + ", not " + quoted_excerpt(peek().text), peek().line);
  }
  void expect(const std::string& word) {
    if (!skip(word)) expected('"' + word + '"');
  }
  std::string name() {
    if (peek().kind != Token::Kind::name) expected("a name");
    return take().text;
  }

  void add(Node& parent, Node child) const {
    parent.depth = std::max(parent.depth, child.depth + 1);
    check_depth(parent.depth);
    parent.children.push_back(std::move(child));
  }
  template <class... Children>
  Node make(Kind kind, std::string label = {}, Children... children) const {
    Node node{kind, line(), std::move(label), {}, {}, 0};
    (add(node, std::move(children)), ...);
    return node;
  }
  Node literal(Value value) const { return {Kind::literal, line(), {}, {}, std::move(value), 0}; }

  Node statement() {
    const std::string tag = name();
    if (tag == "if") return branch();
    if (tag == "for") return loop();
    if (tag == "set") {
      Node result = make(Kind::set), left = target();
      if (left.kind == Kind::variable && skip(".")) left = make(Kind::attribute, name(), left);
      if (at({"%}", "|"})) refuse("the block form of {% set %}", line());
      expect("=");
      add(result, std::move(left));
      add(result, expression());
      return result;
    }
    if (tag == "generation") {
      // Transformers runs this body as a macro, which has its own variables and is in no loop.
      expect("%}");
      const int loops = std::exchange(loops_, 0);
      Node body = block({"endgeneration"});
      loops_ = loops;
      take();
      return make(Kind::scope, {}, std::move(body));
    }
    if (is_one_of(tag, {"break", "continue"}) && loops_ > 0) return make(Kind::jump, tag);
    if (tag.starts_with("end") || is_one_of(tag, {"elif", "else", "break", "continue"})) {
      throw Error("{% " + tag + " %} is out of place", line());
    }
    refuse("{% " + tag + " %}", line());
  }

  Node branch() {
    Node result = make(Kind::branch);
    for (std::string tag = "if"; tag != "endif"; tag = name()) {
      add(result, tag == "else" ? literal(Value::boolean(true)) : binary(disjunction));
      expect("%}");
      add(result, tag == "else" ? block({"endif"}) : block({"endif", "elif", "else"}));
    }
    return result;
  }

  Node loop() {
    Node result = make(Kind::loop);
    add(result, target());
    expect("in");
    add(result, binary(disjunction));
    add(result, skip("if") ? expression() : literal(Value::boolean(true)));
    expect("%}");
    ++loops_;
    add(result, block({"endfor", "else"}));
    --loops_;
    const bool has_else = name() == "else";
    if (has_else) expect("%}");
    add(result, has_else ? block({"endfor"}) : make(Kind::block));
    if (has_else) take();
    return result;
  }

  Node target() {
    Node names = make(Kind::tuple);
    do {
      if (at({"loop", "true", "false", "none", "True", "False", "None"})) expected("a variable");
      add(names, make(Kind::variable, name()));
    } while (skip(","));
    return names.children.size() == 1 ? names.children.front() : names;
  }

  Node expression() {
    const Nesting nesting(*this);
    Node result = binary(disjunction);
    while (skip("if")) {
      Node condition = binary(disjunction);
      Node other = skip("else") ? expression() : literal(Value::undefined("else"));
      result = make(Kind::ternary, {}, std::move(condition), std::move(result), std::move(other));
    }
    return result;
  }

  bool at_operator(int level) const {
    if (level == disjunction) return at({"or"});
    if (level == conjunction) return at({"and"});
    if (level == comparison) {
      return at({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at({"not"}) && at({"in"}, 1));
    }
    if (level == sum) return at({"+", "-"});
    if (level == concatenation) return at({"~"});
    if (level == product) return at({"*", "/", "//", "%"});
    return level == power && at({"**"});
  }

  Node binary(int level) {
    if (level > power) return filters(unary());
    if (level == negation && skip("not")) {
      const Nesting nesting(*this);
      return make(Kind::negation, {}, binary(negation));
    }
    Node left = binary(level + 1);
    while (at_operator(level)) {
      const bool negated = skip("not");
      const std::string symbol = take().text;
      left = make(Kind::binary, symbol, std::move(left), binary(level + 1));
      if (negated) left = make(Kind::negation, {}, std::move(left));
      if (level == comparison && at_operator(level)) refuse("a chain of comparisons", line());
    }
    return left;
  }

  Node unary() {
    if (!at({"-", "+"})) return postfix(primary());
    const Nesting nesting(*this);
    const std::string sign = take().text;
    return make(Kind::binary, sign, literal(Value::integer(0)), unary());
  }

  Node primary() {
    if (skip("[")) return elements(make(Kind::list), "]");
    if (skip("{")) return elements(make(Kind::dict), "}");
    if (skip("(")) {
      if (skip(")")) return make(Kind::tuple);
      Node first = expression();
      if (skip(",")) return elements(make(Kind::tuple, {}, std::move(first)), ")");
      expect(")");
      return first;
    }
    if (peek().kind == Token::Kind::string) {
      std::string text;
      while (peek().kind == Token::Kind::string) text += take().text;
      return literal(Value::string(std::move(text)));
    }
    if (peek().kind == Token::Kind::integer) {
      if (at({"."}, 1)) refuse("a floating-point number", peek().line);
      return integer();
    }
    if (peek().kind != Token::Kind::name) expected("an expression");
    const std::string word = name();
    if (is_one_of(word, {"true", "True"})) return literal(Value::boolean(true));
    if (is_one_of(word, {"false", "False"})) return literal(Value::boolean(false));
    if (is_one_of(word, {"none", "None"})) return literal({});
    return skip("(") ? elements(make(Kind::function, word), ")") : make(Kind::variable, word);
  }

  Node integer() {
    const std::string& digits = take().text;
    const auto number = to_number<std::int64_t>(digits);
    if (!number) refuse("the number " + quoted_excerpt(digits), line());
    return literal(Value::integer(*number));
  }

  // Reads the items of a list, tuple or dict, or the arguments of a call.
  Node elements(Node parent, const std::string& closer) {
    while (!skip(closer)) {
      if (parent.is_call() && at({"="}, 1)) {
        const std::string keyword = name();
        take();
        add(parent, make(Kind::keyword, keyword, expression()));
      } else {
        add(parent, expression());
      }
      if (parent.kind == Kind::dict) {
        expect(":");
        add(parent, expression());
      }
      if (!at({closer})) expect(",");
    }
    return parent;
  }

  Node postfix(Node object) {
    while (at({".", "["})) {
      if (take().text == "[") {
        object = subscript(std::move(object));
      } else if (peek().kind == Token::Kind::integer) {
        object = make(Kind::subscript, {}, std::move(object), integer());
      } else {
        const std::string field = name();
        object = skip("(") ? elements(make(Kind::method, field, std::move(object)), ")")
                           : make(Kind::attribute, field, std::move(object));
      }
    }
    return object;
  }

  Node subscript(Node object) {
    Node result = make(Kind::subscript, {}, std::move(object));
    add(result, at({":"}) ? literal({}) : expression());
    if (at({":"})) {
      result.kind = Kind::slice;
      for (int i = 0; i < 2; ++i) {
        add(result, skip(":") && !at({":", "]"}) ? expression() : literal({}));
      }
    }
    expect("]");
    return result;
  }

  Node filters(Node operand) {
    while (at({"|", "is"})) {
      const bool is_test = take().text == "is";
      const bool negated = is_test && skip("not");
      operand = make(is_test ? Kind::test : Kind::filter, name(), std::move(operand));
      if (skip("(")) {
        operand = elements(std::move(operand), ")");
      } else if (is_test && !at({"else", "or", "and"}) &&
                 (peek().kind != Token::Kind::symbol || at({"[", "{"}))) {
        add(operand, postfix(primary()));
      }
      if (negated) operand = make(Kind::negation, {}, std::move(operand));
    }
    return operand;
  }

  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int depth_ = 0;
  int loops_ = 0;
};

}  // namespace

Node parse(std::string_view source) { return Parser(source).block({}); }

}  // namespace roundel::data::jinja
