#include "data/jinja/evaluator.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "data/jinja/builtins.hpp"
#include "data/jinja/operators.hpp"
#include "data/jinja/python_text.hpp"

namespace roundel::data::jinja {
namespace {

class Evaluator {
 public:
  explicit Evaluator(const Variables& globals) : globals_(globals) {}

  std::string run(const Node& root) {
    try {
      execute_in_scope(root);
    } catch (Error& error) {
      error.line = line_;
      throw;
    }
    return std::move(output_);
  }

 private:
  using Kind = Node::Kind;
  enum class Flow { normal, next_item, leave_loop };
  struct Scope {
    Variables variables;
    std::set<std::string> globals_read_inside;
  };

  // Work is counted in bytes touched, not in time, so that every rank gets the same result.
  void charge(std::size_t bytes) {
    work_ += bytes;
    if (work_ > 16 * max_bytes) throw Error("the template does too much work");
  }
  Value charged(Value value) {
    charge(value.bytes());
    return value;
  }

  Flow execute_in_scope(const Node& node) {
    scopes_.emplace_back();
    const Flow flow = execute(node);
    scopes_.pop_back();
    return flow;
  }

  Flow execute(const Node& node) {
    const std::vector<Node>& parts = node.children;
    charge(item_bytes);
    switch (node.kind) {
      case Kind::block:
        for (const Node& part : parts) {
          if (const Flow flow = execute(part); flow != Flow::normal) return flow;
        }
        break;
      case Kind::scope:
        return execute_in_scope(parts[0]);
      case Kind::branch:
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i]).is_true()) return execute(parts[i + 1]);
        }
        break;
      case Kind::loop:
        return loop(parts[0], filtered_items(parts[0], parts[1], parts[2]), parts[3], parts[4]);
      case Kind::set:
        assign(parts[0], evaluate(parts[1]));
        break;
      case Kind::jump:
        return node.name == "break" ? Flow::leave_loop : Flow::next_item;
      default:
        output_ += evaluate(node).printed();
        check_size(output_.size());
    }
    return Flow::normal;
  }

  Value::Items filtered_items(const Node& target, const Node& sequence, const Node& filter) {
    const Value::Items items = evaluate(sequence).iterate();
    Value::Items kept;
    scopes_.emplace_back();
    in_loop_filter_ = true;
    for (const Value& item : items) {
      assign(target, item);
      if (evaluate(filter).is_true()) kept.push_back(item);
    }
    in_loop_filter_ = false;
    scopes_.pop_back();
    return kept;
  }

  static Value loop_variable(const Value::Items& items, std::int64_t i) {
    const std::int64_t size = std::ssize(items);
    const auto key = Value::string;
    const auto number = Value::integer;
    // clang-format off
    return {Type::loop, {
        key("index0"), number(i),               key("index"), number(i + 1),
        key("first"), Value::boolean(i == 0),   key("last"), Value::boolean(i + 1 == size),
        key("revindex0"), number(size - i - 1), key("revindex"), number(size - i),
        key("length"), number(size),
        key("previtem"), i > 0 ? items[i - 1] : Value::undefined("previtem"),
        key("nextitem"), i + 1 < size ? items[i + 1] : Value::undefined("nextitem")}};
    // clang-format on
  }

  Flow loop(const Node& target, const Value::Items& items, const Node& body,
            const Node& otherwise) {
    // Jinja runs the else block unless some iteration reached the end of the body.
    bool completed = false;
    Flow flow = Flow::normal;
    for (std::int64_t i = 0; i < std::ssize(items) && flow != Flow::leave_loop; ++i) {
      charge(16 * item_bytes);
      scopes_.push_back({{{"loop", loop_variable(items, i)}}, {}});
      assign(target, items[i]);
      flow = execute(body);
      scopes_.pop_back();
      completed = completed || flow == Flow::normal;
    }
    return completed ? Flow::normal : execute_in_scope(otherwise);
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Kind::variable) {
      // Jinja may hide a global from a loop if the enclosing scope sets it later.
      Scope& scope = scopes_.back();
      if (scope.globals_read_inside.contains(target.name) &&
          !scope.variables.contains(target.name)) {
        refuse("setting \"" + target.name + "\" after a loop has read it");
      }
      scope.variables[target.name] = value;
    } else if (target.kind == Kind::attribute) {
      const Value object = evaluate(target.children[0]);
      if (!object.is(Type::name_space)) refuse("setting an attribute of " + object.describe());
      namespaces_[object.namespace_index()][target.name] = value;
    } else {
      const Value::Items items = charged(value).iterate();
      if (items.size() != target.children.size()) throw Error("wrong number of values to unpack");
      for (std::size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
    }
  }

  Value variable(const std::string& name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (scope->variables.contains(name)) return scope->variables.at(name);
    }
    if (globals_.contains(name)) {
      for (Scope& scope : scopes_) scope.globals_read_inside.insert(name);
      return scopes_.back().variables[name] = globals_.at(name);
    }
    if (is_one_of(name, {"raise_exception", "namespace", "range", "dict", "cycler", "joiner",
                         "lipsum", "self"})) {
      refuse('"' + name + "\" as a value");
    }
    return Value::undefined(name);
  }

  Value evaluate(const Node& node) {
    const std::vector<Node>& parts = node.children;
    line_ = node.line;
    charge(item_bytes + node.name.size());
    if (node.kind == Kind::literal) return node.value;
    if (node.kind == Kind::variable) return variable(node.name);
    if (node.kind == Kind::ternary) return evaluate(parts[evaluate(parts[0]).is_true() ? 1 : 2]);
    if (node.kind == Kind::binary && is_one_of(node.name, {"and", "or"})) {
      const Value left = evaluate(parts[0]);
      return left.is_true() == (node.name == "or") ? left : evaluate(parts[1]);
    }
    Arguments operands;
    for (const Node& part : parts) {
      if (part.kind == Kind::keyword) {
        operands.named[part.name] = evaluate(part.children[0]);
      } else {
        operands.positional.push_back(evaluate(part));
      }
    }
    line_ = node.line;
    return node.is_call() ? call(node, operands) : operate(node, operands.positional);
  }

  Value operate(const Node& node, const Value::Items& operands) {
    switch (node.kind) {
      case Kind::list:
        return {Type::list, operands};
      case Kind::tuple:
        return {Type::tuple, operands};
      case Kind::dict:
        return charged(make_dict(operands));
      case Kind::negation:
        return Value::boolean(!operands[0].is_true());
      case Kind::binary:
        charge(operands[0].bytes() + operands[1].bytes());
        return charged(apply_operator(node.name, operands[0], operands[1]));
      case Kind::attribute:
        if (!operands[0].is(Type::name_space)) return attribute(operands[0], node.name);
        return namespace_field(operands[0], node.name);
      default:
        // Indexing a list is cheap, however long the messages in it are.
        if (operands[0].is(Type::string)) charge(operands[0].bytes());
        if (node.kind == Kind::subscript) return subscript(operands[0], charged(operands[1]));
        if (operands[0].is_array()) charge(operands[0].items().size() * item_bytes);
        return slice(operands[0], operands[1], operands[2], operands[3]);
    }
  }

  static Value make_dict(const Value::Items& items) {
    std::set<std::string_view> keys;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      if (!items[i].is(Type::string)) refuse(items[i].describe() + " as a key");
      if (!keys.insert(items[i].text()).second) refuse("a repeated key");
    }
    // Keys are found by a linear search.
    if (keys.size() > 256) refuse("a dict of more than 256 keys");
    return {Type::dict, items};
  }

  Value namespace_field(const Value& object, const std::string& name) const {
    // Jinja filters lazily, so there the filter would see what the loop's body has set.
    if (in_loop_filter_) refuse("a namespace in the filter of a loop");
    const Variables& fields = namespaces_[object.namespace_index()];
    return fields.contains(name) ? fields.at(name) : Value::undefined(name);
  }

  Value call(const Node& node, Arguments& arguments) {
    const Value input = node.kind == Kind::function ? Value() : arguments.take("");
    if (input.is(Type::string) || !is_one_of(node.name, {"length", "defined"}))
      charge(input.bytes());
    // A filter such as select may use its arguments once for each item.
    const bool per_item = node.name.starts_with("select") || node.name.starts_with("reject");
    for (const Value& argument : arguments.positional) {
      charge(argument.bytes() * (per_item ? input.bytes() / item_bytes : 1));
    }
    Value result;
    if (node.kind == Kind::function) result = call_function(node.name, arguments);
    if (node.kind == Kind::method) result = call_method(node.name, input, arguments);
    if (node.kind == Kind::filter) result = apply_filter(node.name, input, arguments);
    if (node.kind == Kind::test) result = Value::boolean(apply_test(node.name, input, arguments));
    arguments.finish(node.name);
    return charged(result);
  }

  Value call_function(const std::string& name, Arguments& arguments) {
    if (name == "raise_exception") {
      throw Error("the template raised: " + escape_controls(arguments.take("message").printed()));
    }
    if (name == "namespace") {
      charge(4 * item_bytes * arguments.named.size());
      namespaces_.emplace_back().swap(arguments.named);
      return Value::name_space(std::ssize(namespaces_) - 1);
    }
    if (name != "range") refuse("the function \"" + name + '"');
    Value next = arguments.positional.size() > 1 ? arguments.take("") : Value::integer(0);
    const std::int64_t stop = arguments.take("").number();
    const Value step = arguments.take("", Value::integer(1));
    if (step.number() == 0) throw Error("the step of a range is zero");
    Value::Items items;
    while (step.number() > 0 ? next.number() < stop : next.number() > stop) {
      // Jinja's sandbox has the same limit.
      if (items.size() == 100'000) throw Error("a range has more than 100000 items");
      items.push_back(Value::integer(next.number()));
      next = apply_operator("+", next, step);
    }
    return {Type::view, std::move(items)};
  }

  const Variables& globals_;
  std::vector<Scope> scopes_;
  std::vector<Variables> namespaces_;
  std::string output_;
  std::size_t work_ = 0;
  int line_ = 1;
  bool in_loop_filter_ = false;
};

}  // namespace

std::string render(const Node& root, const Variables& globals) {
  return Evaluator(globals).run(root);
}

}  // namespace roundel::data::jinja
