#include "data/jinja/value.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "data/formats/strings.hpp"
#include "data/jinja/python_text.hpp"

namespace roundel::data::jinja {

void refuse(const std::string& construct, int line) {
  throw Error(construct + " is not supported", line);
}

void check_size(std::size_t bytes) {
  if (bytes > max_bytes) throw Error("the output or a value is larger than 64 MiB");
}

Value::Value(Type type, std::int64_t number, std::string text) : type_(type), number_(number) {
  if (!is(Type::string) && !is(Type::undefined)) return;
  const std::size_t size = text.size();
  check_size(size);
  data_ = std::make_shared<Data>(Data{std::move(text), {}, size});
}

Value::Value(Type type, Items items) : type_(type) {
  Data data{{}, std::move(items)};
  for (const Value& item : data.items) {
    data.bytes += item.bytes();
    if (item.data_) data.depth = std::max(data.depth, item.data_->depth + 1);
  }
  check_size(data.bytes);
  if (data.depth > max_depth) throw Error("a value is nested too deeply");
  data_ = std::make_shared<Data>(std::move(data));
}

bool Value::is_true() const {
  if (is(Type::generator) || is(Type::name_space)) return true;
  if (is(Type::undefined)) return false;
  return data_ ? data_->bytes != 0 : number_ != 0;
}

std::string Value::describe() const {
  if (is(Type::undefined)) return "the undefined " + quoted_excerpt(data_->text);
  constexpr std::array names{"",         "none",       "a boolean",       "an integer",  "a string",
                             "a list",   "a tuple",    "a range or view", "a generator", "a dict",
                             "the loop", "a namespace"};
  return names.at(static_cast<std::size_t>(type_));
}

std::int64_t Value::number() const {
  if (!is_number()) throw Error("expected a number, not " + describe());
  return number_;
}

const std::string& Value::text() const {
  if (!is(Type::string)) throw Error("expected a string, not " + describe());
  return data_->text;
}

const Value::Items& Value::items() const {
  if (!data_) throw Error("expected a sequence, not " + describe());
  return data_->items;
}

std::int64_t Value::length() const {
  if (is(Type::generator) || is(Type::loop)) refuse("the length of " + describe());
  if (is(Type::string)) return count_characters(text());
  return std::ssize(items()) / (is(Type::dict) ? 2 : 1);
}

Value::Items Value::iterate() const {
  if (is(Type::loop)) refuse("iterating over the loop");
  if (is(Type::generator) && std::exchange(data_->was_read, true)) {
    refuse("reading a generator twice");
  }
  Items result;
  if (is(Type::string)) {
    check_size(text().size() * item_bytes);
    for (std::string_view rest = text(); !rest.empty();) {
      result.push_back(string(std::string(take_characters(rest, 1))));
    }
  }
  for (std::size_t i = 0; i < items().size(); i += is(Type::dict) ? 2 : 1) {
    result.push_back(items()[i]);
  }
  return result;
}

std::string Value::printed() const {
  if (is(Type::string)) return text();
  if (is(Type::undefined)) return "";
  if (is(Type::none)) return "None";
  if (is(Type::boolean)) return is_true() ? "True" : "False";
  if (!is(Type::integer)) refuse("printing " + describe());
  return std::to_string(number_);
}

const Value* Value::find(const std::string& key) const {
  for (std::size_t i = 0; i < items().size(); i += 2) {
    if (items()[i].text() == key) return &items()[i + 1];
  }
  return nullptr;
}

bool Value::operator==(const Value& other) const {
  if (type_ != other.type_) return is_number() && other.is_number() && number_ == other.number_;
  if (is(Type::string)) return text() == other.text();
  if (is_array()) return items() == other.items();
  if (!data_ || is(Type::undefined)) return number_ == other.number_;
  if (!is(Type::dict)) refuse("comparing " + describe());
  for (std::size_t i = 0; i < items().size(); i += 2) {
    const Value* match = other.find(items()[i].text());
    if (match == nullptr || *match != items()[i + 1]) return false;
  }
  return length() == other.length();
}

}  // namespace roundel::data::jinja
