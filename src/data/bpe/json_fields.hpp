// Reads JSON in which a null means the same as a missing field, as in Hugging Face's files.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {

/// Returns null if the field is missing.
inline const nlohmann::json& json_field(const nlohmann::json& object, const std::string& name) {
  static const nlohmann::json missing;
  const auto found = object.find(name);
  return found == object.end() ? missing : *found;
}

template <class Value>
Value json_field_or(const nlohmann::json& object, const std::string& name, Value fallback) {
  const nlohmann::json& field = json_field(object, name);
  return field.is_null() ? std::move(fallback) : field.get<Value>();
}

inline std::string json_text(const nlohmann::json& object, const std::string& name) {
  return json_field_or<std::string>(object, name, "");
}

/// Returns the library's message without its error number, and without the text that it last read,
/// which may be a whole document.
inline std::string describe_json_error(const nlohmann::json::exception& error) {
  std::string_view message = error.what();
  message.remove_prefix(message.find(' ') + 1);
  return escape_controls(message.substr(0, message.find("; last read")));
}

[[noreturn]] inline void refuse_tokenizer_feature(const std::string& path,
                                                  const std::string& feature) {
  throw InputError(path, "uses " + feature + ", which Roundel's byte-level BPE does not support");
}

}  // namespace roundel::data
