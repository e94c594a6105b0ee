// Reads a JSON file of settings, with errors that name the file and the setting.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "data/formats/strings.hpp"
#include "data/formats/text_file.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::models {

class JsonSettings {
 public:
  using Json = nlohmann::ordered_json;

  JsonSettings(Json json, std::string path) : json_(std::move(json)), path_(std::move(path)) {
    if (!json_.is_object()) throw data::InputError(path_, "must hold JSON objects of settings");
  }
  static JsonSettings parse(const std::string& text, const std::string& path) {
    try {
      return {Json::parse(text), path};
    } catch (const Json::exception& error) {
      throw data::InputError(path, fmt::format("is not valid JSON: {}", error.what()));
    }
  }
  static JsonSettings read(const std::string& path) {
    return parse(data::read_text(path, std::uint64_t{64} << 20), path);
  }

  const Json& json() const { return json_; }
  const std::string& path() const { return path_; }
  /// A null counts as absent.
  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }
  JsonSettings section(const char* key) const {
    return {has(key) ? json_[key] : Json::object(), path_};
  }

  template <class Value>
  Value get(const char* key, Value otherwise) const {
    try {
      return has(key) ? json_[key].get<Value>() : std::move(otherwise);
    } catch (const Json::exception&) {
      refuse(key, "has the wrong type");
    }
  }
  /// An `otherwise` outside the range makes the setting required.
  double number(const char* key, double otherwise, double min, double max) const {
    const double value = get(key, otherwise);
    if (value < min || value > max) refuse(key, fmt::format("must be from {} to {}", min, max));
    return value;
  }
  int size(const char* key, int otherwise, int max) const {
    if (has(key) && !json_[key].is_number_integer()) refuse(key, "must be a whole number");
    return static_cast<int>(number(key, otherwise, 1, max));
  }

  /// Refuses a setting that turns on what Roundel lacks.
  void require_off(const char* key) const {
    if (has(key) && json_[key] != false && !json_[key].empty()) refuse(key, "is not supported");
  }
  [[noreturn]] void refuse(const char* key, const std::string& cause) const {
    const std::string value =
        has(key)
            ? "is " + data::quoted_excerpt(json_[key].is_string() ? json_[key].get<std::string>()
                                                                  : json_[key].dump())
            : "is missing";
    throw data::InputError(
        path_, fmt::format("{} {}, {} {}", key, value, has(key) ? "which" : "but", cause));
  }

 private:
  Json json_;
  std::string path_;
};

}  // namespace roundel::models
