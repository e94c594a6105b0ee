#include "data/jinja/operators.hpp"

#include <algorithm>

#include "data/formats/strings.hpp"
#include "data/jinja/python_text.hpp"

namespace roundel::data::jinja {
namespace {

// Jinja finds a Python method where a template reads its name, and Value cannot hold one.
bool is_python_attribute(const Value& object, const std::string& name) {
  if (name.starts_with('_')) return true;
  std::string_view methods;
  if (object.is(Type::dict)) {
    methods = " clear copy fromkeys get items keys pop popitem setdefault update values ";
  } else if (object.is_array()) {
    methods = " append clear copy count extend index insert pop remove reverse sort ";
  } else if (object.is(Type::string)) {
    methods =
        " capitalize casefold center count encode endswith expandtabs find format format_map index"
        " isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable"
        " isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix"
        " removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines"
        " startswith strip swapcase title translate upper zfill ";
  } else if (object.is(Type::loop)) {
    return object.find(name) == nullptr;
  } else {
    return !object.is(Type::none);
  }
  return methods.find(' ' + name + ' ') != std::string_view::npos;
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Type::string)) return find_text(whole.text(), part.text()) != std::string::npos;
  if (whole.is(Type::dict) && (part.is_array() || part.is(Type::dict))) {
    refuse(part.describe() + " as a key");
  }
  const Value::Items items = whole.iterate();
  return std::find(items.begin(), items.end(), part) != items.end();
}

std::int64_t calculate(const std::string& symbol, std::int64_t left, std::int64_t right) {
  // Python's integers never overflow, and with these limits ours cannot.
  constexpr std::int64_t limit = std::int64_t{1} << 31;
  if (std::max(left, right) > limit || std::min(left, right) < -limit) {
    refuse("arithmetic beyond 32 bits");
  }
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (right == 0) throw Error("division by zero");
  const std::int64_t floor = left / right - (left % right != 0 && (left < 0) != (right < 0));
  return symbol == "//" ? floor : left - floor * right;
}

Value repeat(const std::string& text, std::int64_t times) {
  times = text.empty() ? 0 : std::clamp<std::int64_t>(times, 0, max_bytes + 1);
  check_size(text.size() * times);
  std::string result;
  for (; times > 0; --times) result += text;
  return Value::string(std::move(result));
}

}  // namespace

Value apply_operator(const std::string& symbol, const Value& left, const Value& right) {
  if (symbol == "==") return Value::boolean(left == right);
  if (symbol == "!=") return Value::boolean(left != right);
  if (symbol == "in") return Value::boolean(contains(right, left));
  if (symbol == "~") return Value::string(left.printed() + right.printed());
  const bool numbers = left.is_number() && right.is_number();
  const bool strings = left.is(Type::string) && right.is(Type::string);
  if ((numbers || strings) && is_one_of(symbol, {"<", "<=", ">", ">="})) {
    const auto order = numbers ? left.number() <=> right.number() : left.text() <=> right.text();
    if (std::is_eq(order)) return Value::boolean(symbol.ends_with('='));
    return Value::boolean(std::is_lt(order) == symbol.starts_with('<'));
  }
  if (numbers && is_one_of(symbol, {"+", "-", "*", "//", "%"})) {
    return Value::integer(calculate(symbol, left.number(), right.number()));
  }
  if (symbol == "+" && strings) return Value::string(left.text() + right.text());
  if (symbol == "+" && left.is_array() && right.is(left.type())) {
    Value::Items items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return {left.type(), std::move(items)};
  }
  if (symbol == "*" && left.is(Type::string) && right.is_number()) {
    return repeat(left.text(), right.number());
  }
  refuse('"' + symbol + "\" between " + left.describe() + " and " + right.describe());
}

Value attribute(const Value& object, const std::string& name) {
  if (is_python_attribute(object, name)) {
    refuse("the attribute " + quoted_excerpt(name) + " of " + object.describe());
  }
  const Value* found = object.is(Type::dict) || object.is(Type::loop) ? object.find(name) : nullptr;
  return found ? *found : Value::undefined(name);
}

Value subscript(const Value& object, const Value& key) {
  if (key.is(Type::string)) {
    const Value* found = object.is(Type::dict) ? object.find(key.text()) : nullptr;
    return found ? *found : attribute(object, key.text());
  }
  if (object.is(Type::dict) || object.is(Type::none)) return Value::undefined("item");
  if (!key.is_number() || (!object.is_array() && !object.is(Type::string))) {
    refuse("indexing " + object.describe() + " with " + key.describe());
  }
  const std::int64_t size = object.length(), index = key.number() + (key.number() < 0 ? size : 0);
  if (index < 0 || index >= size) return Value::undefined("item " + key.printed());
  if (object.is_array()) return object.items()[index];
  return slice(object, Value::integer(index), Value::integer(index + 1), {});
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_array() && !object.is(Type::string)) refuse("slicing " + object.describe());
  const std::int64_t size = object.length();
  const std::int64_t stride =
      step.is(Type::none) ? 1 : std::clamp(step.number(), -size - 1, size + 1);
  if (stride == 0) throw Error("the step of a slice is zero");
  const std::int64_t low = stride > 0 ? 0 : -1, high = size + low;
  const auto bound = [&](const Value& given, std::int64_t otherwise) {
    if (given.is(Type::none)) return otherwise;
    return std::clamp(given.number() + (given.number() < 0 ? size : 0), low, high);
  };
  const std::int64_t first = bound(start, stride > 0 ? low : high);
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  if (object.is(Type::string) && stride == 1) {
    std::string_view rest = object.text();
    take_characters(rest, first);
    return Value::string(std::string(take_characters(rest, end - first)));
  }
  const Value::Items all = object.iterate();
  Value::Items items;
  for (auto i = first; stride > 0 ? i < end : i > end; i += stride) items.push_back(all[i]);
  if (object.is_array()) return {object.type(), std::move(items)};
  std::string text;
  for (const Value& character : items) text += character.text();
  return Value::string(std::move(text));
}

}  // namespace roundel::data::jinja
