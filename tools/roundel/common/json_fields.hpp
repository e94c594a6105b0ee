// Reads the JSON files in a run's folder, with errors that name the file and the field.
#pragma once

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "roundel/common/run_record.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {

inline nlohmann::json parse_json(std::string_view text, const std::string& place) {
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();  // It starts with a code in brackets.
    throw data::InputError(place,
                           fmt::format("is not JSON: {}", cause.substr(cause.find(' ') + 1, 200)));
  }
}

/// Reads the fields of a JSON object, and names the file and the field if one is wrong.
class Fields {
 public:
  using Json = nlohmann::json;

  Fields(const Json& json, std::string place) : json_(json), place_(std::move(place)) {
    if (!json.is_object()) refuse(fmt::format("expected an object, not {}", json.type_name()));
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    throw data::InputError(place_, cause);
  }

  const Json* find(const char* name) const {
    const auto found = json_.find(name);
    return found == json_.end() || found->is_null() ? nullptr : &*found;
  }

  double number(const char* name) const {
    const Json* value = find(name);
    if (value == nullptr) return absent;
    if (!value->is_number()) refuse_type(name, "a number");
    // The limit is just above the largest float, and keeps sums of such values finite.
    if (std::abs(value->get<double>()) > 1e39) refuse(fmt::format("\"{}\" is too large", name));
    return value->get<double>();
  }

  double amount(const char* name) const {
    if (!(number(name) >= 0)) refuse(fmt::format("\"{}\" is missing or negative", name));
    return number(name);
  }

  int count(const char* name, int least) const {
    const double value = amount(name);
    if (value < least || value > 1e9 || value != std::floor(value)) {
      refuse(fmt::format("\"{}\" cannot be {}", name, value));
    }
    return static_cast<int>(value);
  }

  std::string text(const char* name) const {
    const Json* value = find(name);
    if (value != nullptr && !value->is_string()) refuse_type(name, "a string");
    return value == nullptr ? "" : value->get<std::string>();
  }

  std::vector<std::string> texts(const char* name) const {
    std::vector<std::string> all;
    for (const Json& item : array(name)) {
      if (!item.is_string()) refuse(fmt::format("\"{}\" must hold only strings", name));
      all.push_back(item.get<std::string>());
    }
    return all;
  }

  /// A field that is null or missing gives an empty array.
  const Json& array(const char* name) const {
    static const Json empty = Json::array();
    const Json* value = find(name);
    if (value != nullptr && !value->is_array()) refuse_type(name, "an array");
    return value == nullptr ? empty : *value;
  }

  std::optional<Fields> object(const char* name) const {
    if (const Json* value = find(name)) return Fields(*value, place_ + ", " + name);
    return std::nullopt;
  }

  std::vector<Fields> list(const char* name) const {
    std::vector<Fields> items;
    for (const Json& item : array(name)) {
      items.emplace_back(item, fmt::format("{}, {}[{}]", place_, name, items.size()));
    }
    return items;
  }

 private:
  [[noreturn]] void refuse_type(const char* name, const char* expected) const {
    refuse(fmt::format("\"{}\" must be {}, not {}", name, expected, find(name)->type_name()));
  }

  const Json& json_;
  std::string place_;
};

}  // namespace roundel::tool
