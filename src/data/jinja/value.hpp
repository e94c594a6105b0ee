// The values of a template, which behave as Python's do.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace roundel::data::jinja {

/// Limits nesting in the source and in values, and so all recursion.
constexpr int max_depth = 200;
/// Limits the output and each value.
constexpr std::size_t max_bytes = 64 << 20;
/// An item of a list counts as this many bytes, beyond its text.
constexpr std::size_t item_bytes = 64;

/// A template is malformed, needs something that is not implemented, or raised an exception.
struct Error : std::runtime_error {
  explicit Error(const std::string& cause, int at = 0) : std::runtime_error(cause), line(at) {}
  int line;  ///< The evaluator fills this in for the operations that it calls.
};
[[noreturn]] void refuse(const std::string& construct, int line = 0);
void check_size(std::size_t bytes);

/// A view is a range, or a dict's items, keys or values. A generator is the result of a filter such
/// as select: it is always true, has no length, and can be read only once.
enum class Type {
  undefined,
  none,
  boolean,
  integer,
  string,
  list,
  tuple,
  view,
  generator,
  dict,
  loop,
  name_space
};

/// Immutable, and cheap to copy.
class Value {
 public:
  using Items = std::vector<Value>;

  /// `name` is what was missing, for messages.
  static Value undefined(std::string name) { return {Type::undefined, 0, std::move(name)}; }
  static Value boolean(bool truth) { return {Type::boolean, truth, {}}; }
  static Value integer(std::int64_t number) { return {Type::integer, number, {}}; }
  static Value string(std::string text) { return {Type::string, 0, std::move(text)}; }
  /// The evaluator owns the namespaces, so that values cannot form cycles.
  static Value name_space(std::int64_t index) { return {Type::name_space, index, {}}; }
  /// Makes None.
  Value() = default;
  /// The items of a dict or a loop are its keys, which are strings, each followed by its value.
  Value(Type type, Items items);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_number() const { return is(Type::integer) || is(Type::boolean); }
  bool is_array() const { return is(Type::list) || is(Type::tuple); }
  bool is_true() const;
  /// Estimates the memory of a deep copy, and so the work of an operation on the whole value.
  std::size_t bytes() const { return item_bytes + (data_ ? data_->bytes : 0); }
  std::string describe() const;
  std::int64_t namespace_index() const { return number_; }

  /// These throw if the value has another type.
  std::int64_t number() const;
  const std::string& text() const;
  const Items& items() const;
  std::int64_t length() const;
  /// Returns what a for loop would visit.
  Items iterate() const;
  /// Returns what {{ value }} prints.
  std::string printed() const;
  /// Looks in a dict or a loop. Returns null if the key is absent.
  const Value* find(const std::string& key) const;

  bool operator==(const Value& other) const;

 private:
  Value(Type type, std::int64_t number, std::string text);

  struct Data {
    std::string text;
    Items items;
    std::size_t bytes = 0;
    int depth = 0;
    mutable bool was_read = false;  ///< Only generators set this, and threads never share those.
  };
  Type type_ = Type::none;
  std::int64_t number_ = 0;
  std::shared_ptr<const Data> data_;
};

}  // namespace roundel::data::jinja
