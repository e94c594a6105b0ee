// Says where the environment puts Hugging Face's cache, and our own.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string_view>

namespace roundel::data {

/// An empty variable counts as unset. A leading ~ is the home folder, as in Hugging Face's tools.
inline std::optional<std::filesystem::path> folder_from_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  const char* home = std::getenv("HOME");
  if (home == nullptr || !std::string_view(value).starts_with("~/")) return value;
  return std::filesystem::path(home) / (value + 2);
}

inline std::filesystem::path user_cache_folder() {
  return folder_from_variable("XDG_CACHE_HOME")
      .value_or(folder_from_variable("HOME").value_or(".") / ".cache");
}

inline std::filesystem::path hub_cache_folder() {
  return folder_from_variable("HF_HUB_CACHE")
      .value_or(folder_from_variable("HF_HOME").value_or(user_cache_folder() / "huggingface") /
                "hub");
}

inline std::filesystem::path index_cache_folder() {
  return folder_from_variable("ROUNDEL_CACHE").value_or(user_cache_folder() / "roundel");
}

}  // namespace roundel::data
