#include "data/jinja/builtins.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "data/formats/strings.hpp"
#include "data/jinja/operators.hpp"
#include "data/jinja/python_text.hpp"

namespace roundel::data::jinja {
namespace {

// Writes what Python's json.dumps does, whose separators differ from nlohmann's.
void append_json(std::string& out, const Value& value, const Value& indent, std::size_t depth) {
  const auto start_line = [&](std::size_t level) {
    out += '\n' + apply_operator("*", Value::string(std::string(level, ' ')), indent).text();
  };
  const bool is_dict = value.is(Type::dict), indented = !indent.is(Type::none);
  if (value.is(Type::string)) {
    out += '"';
    for (const char byte : value.text()) {
      if (const auto index = std::string_view("\"\\\b\f\n\r\t").find(byte); index < 7) {
        out += {'\\', "\"\\bfnrt"[index]};
      } else if (static_cast<unsigned char>(byte) < ' ') {
        out += fmt::format("\\u{:04x}", static_cast<int>(byte));
      } else {
        out += byte;
      }
    }
    out += '"';
  } else if (is_dict || value.is_array()) {
    out += is_dict ? '{' : '[';
    for (std::size_t i = 0; i < value.items().size(); ++i) {
      const bool follows_key = is_dict && i % 2 == 1;
      if (i > 0) out += follows_key ? ": " : indented ? "," : ", ";
      if (indented && !follows_key) start_line(depth + 1);
      append_json(out, value.items()[i], indent, depth + 1);
    }
    if (indented && value.is_true()) start_line(depth);
    out += is_dict ? '}' : ']';
  } else {
    if (!value.is_number() && !value.is(Type::none)) refuse("tojson of " + value.describe());
    out += value.is(Type::none) ? "null" : lower_case(value.printed());
  }
  check_size(out.size());
}

Value join(const Value::Items& items, const std::string& separator) {
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) text += separator;
    text += item.printed();
    check_size(text.size());
  }
  return Value::string(std::move(text));
}

Value::Items split(std::string_view text, const std::string& separator, std::int64_t limit) {
  if (separator.empty()) refuse("an empty separator");
  Value::Items parts;
  for (std::size_t end = 0; end != std::string_view::npos;) {
    end = std::ssize(parts) == limit ? std::string_view::npos : find_text(text, separator);
    parts.push_back(Value::string(std::string(text.substr(0, end))));
    check_size(parts.size() * item_bytes);
    if (end != std::string_view::npos) text.remove_prefix(end + separator.size());
  }
  return parts;
}

// `name` is upper, lower, capitalize or title.
Value change_case(const std::string& name, std::string_view original) {
  std::string text = lower_case(original);
  bool in_word = false;
  for (char& byte : text) {
    if ((byte & 0x80) != 0) refuse('"' + name + "\" of text that is not ASCII");
    const bool is_letter = byte >= 'a' && byte <= 'z';
    const bool raises = name == "upper" || (name == "title" && !in_word) ||
                        (name == "capitalize" && &byte == text.data());
    if (is_letter && raises) byte = static_cast<char>(byte - 'a' + 'A');
    in_word = is_letter;
  }
  return Value::string(std::move(text));
}

Value look_up(const Value& item, const Value& key) {
  if (key.text().find_first_of(".0123456789") != std::string::npos) {
    refuse("the attribute path " + quoted_excerpt(key.text()));
  }
  return subscript(item, key);
}

// `name` is select, reject, selectattr or rejectattr.
Value select_items(const std::string& name, const Value& input, Arguments& arguments) {
  const Value key = name.ends_with("attr") ? arguments.take("") : Value();
  const Value test = arguments.take("", Value());
  Value::Items kept;
  for (const Value& item : input.is_true() ? input.iterate() : Value::Items()) {
    const Value subject = name.ends_with("attr") ? look_up(item, key) : item;
    bool passes = subject.is_true();
    if (!test.is(Type::none)) {
      Arguments copy = arguments;
      passes = apply_test(test.text(), subject, copy);
      copy.finish(test.text());
    }
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  arguments = {};
  return {Type::generator, std::move(kept)};
}

}  // namespace

Value Arguments::take(const std::string& name, const std::optional<Value>& otherwise) {
  if (!positional.empty()) {
    Value first = positional.front();
    positional.erase(positional.begin());
    return first;
  }
  if (const auto entry = named.extract(name)) return entry.mapped();
  if (!otherwise) throw Error("a call lacks an argument");
  return *otherwise;
}

void Arguments::finish(const std::string& callee) const {
  if (!positional.empty()) refuse("a further argument of " + quoted_excerpt(callee));
  if (!named.empty()) {
    refuse("the argument \"" + named.begin()->first + "\" of " + quoted_excerpt(callee));
  }
}

Value apply_filter(const std::string& name, const Value& input, Arguments& arguments) {
  if (is_one_of(name, {"length", "count"})) return Value::integer(input.length());
  if (is_one_of(name, {"string", "trim", "upper", "lower", "capitalize", "replace"})) {
    Value text = Value::string(input.printed());
    if (name == "string") return text;
    return call_method(name == "trim" ? "strip" : name, text, arguments);
  }
  if (is_one_of(name, {"default", "d"})) {
    const Value fallback = arguments.take("default_value", Value::string(""));
    const bool if_false = arguments.take("boolean", Value()).is_true();
    return input.is(Type::undefined) || (if_false && !input.is_true()) ? fallback : input;
  }
  if (name == "tojson") {
    if (arguments.take("ensure_ascii", Value()).is_true()) refuse("tojson with ensure_ascii");
    std::string json;
    append_json(json, input, arguments.take("indent", Value()), 0);
    return Value::string(std::move(json));
  }
  if (name == "list") return {Type::list, input.iterate()};
  if (name == "join")
    return join(input.iterate(), arguments.take("d", Value::string("")).printed());
  if (name == "first" || (name == "last" && !input.is(Type::generator))) {
    const Value::Items items = input.iterate();
    if (items.empty()) return Value::undefined(name);
    return name == "first" ? items.front() : items.back();
  }
  if (name == "items") return {Type::generator, call_method(name, input, arguments).items()};
  if (is_one_of(name, {"select", "reject", "selectattr", "rejectattr"})) {
    return select_items(name, input, arguments);
  }
  if (name == "map") {
    if (!arguments.positional.empty()) refuse("map without \"attribute=\"");
    const Value key = arguments.take("attribute");
    Value::Items items = input.is_true() ? input.iterate() : Value::Items();
    for (Value& item : items) item = look_up(item, key);
    return {Type::generator, std::move(items)};
  }
  refuse("the filter " + quoted_excerpt(name));
}

bool apply_test(const std::string& name, const Value& input, Arguments& arguments) {
  static const std::map<std::string, Type> types{
      {"undefined", Type::undefined}, {"none", Type::none},     {"boolean", Type::boolean},
      {"integer", Type::integer},     {"string", Type::string}, {"mapping", Type::dict}};
  static const std::map<std::string, std::string> comparisons{
      {"equalto", "=="}, {"eq", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="},
      {"lt", "<"},       {"le", "<="}, {"gt", ">"},  {"ge", ">="}, {"in", "in"}};
  if (types.contains(name)) return input.is(types.at(name));
  if (comparisons.contains(name)) {
    return apply_operator(comparisons.at(name), input, arguments.take("")).is_true();
  }
  if (name == "defined") return !input.is(Type::undefined);
  if (name == "number") return input.is_number();
  if (is_one_of(name, {"true", "false"})) {
    return input.is(Type::boolean) && input.is_true() == (name == "true");
  }
  if (is_one_of(name, {"odd", "even"})) {
    return apply_operator("%", input, Value::integer(2)).is_true() == (name == "odd");
  }
  if (name == "iterable") {
    return !input.is_number() && !input.is(Type::none) && !input.is(Type::name_space);
  }
  if (name == "sequence" && !input.is(Type::view)) {
    return input.is_array() || input.is(Type::string) || input.is(Type::dict) ||
           input.is(Type::undefined);
  }
  refuse("the test " + quoted_excerpt(name) + " of " + input.describe());
}

Value call_method(const std::string& name, const Value& object, Arguments& arguments) {
  if (object.is(Type::dict) && name == "get") {
    const Value* found = object.find(arguments.take("").text());
    const Value fallback = arguments.take("", Value());
    return found ? *found : fallback;
  }
  if (object.is(Type::dict) && is_one_of(name, {"items", "keys", "values"})) {
    Value::Items items;
    for (std::size_t i = 0; i < object.items().size(); i += 2) {
      const Value &key = object.items()[i], &value = object.items()[i + 1];
      items.push_back(name == "items"  ? Value(Type::tuple, {key, value})
                      : name == "keys" ? key
                                       : value);
    }
    return {Type::view, std::move(items)};
  }
  if (object.is(Type::string)) {
    std::string_view text = object.text();
    if (is_one_of(name, {"strip", "lstrip", "rstrip"})) {
      const Value given = arguments.take("", Value());
      const std::string* characters = given.is(Type::none) ? nullptr : &given.text();
      if (name != "rstrip") text = strip_left(text, characters);
      if (name != "lstrip") text = strip_right(text, characters);
      return Value::string(std::string(text));
    }
    if (is_one_of(name, {"startswith", "endswith"})) {
      const Value given = arguments.take("");
      const Value::Items parts = given.is(Type::tuple) ? given.items() : Value::Items{given};
      return Value::boolean(std::any_of(parts.begin(), parts.end(), [&](const Value& part) {
        return name == "startswith" ? text.starts_with(part.text()) : text.ends_with(part.text());
      }));
    }
    if (is_one_of(name, {"upper", "lower", "capitalize", "title"})) return change_case(name, text);
    if (name == "split") {
      const Value separator = arguments.take("sep", Value());
      if (separator.is(Type::none)) refuse("split without a separator");
      const std::int64_t limit = arguments.take("maxsplit", Value::integer(-1)).number();
      return {Type::list, split(text, separator.text(), limit)};
    }
    if (name == "replace") {
      const Value old = arguments.take(""), fresh = arguments.take("");
      const std::int64_t limit = arguments.take("", Value::integer(-1)).number();
      return join(split(text, old.text(), limit), fresh.text());
    }
  }
  refuse("the method " + quoted_excerpt(name) + " of " + object.describe());
}

}  // namespace roundel::data::jinja
