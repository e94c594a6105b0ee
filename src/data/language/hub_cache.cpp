#include "data/language/hub_cache.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "data/index/cache_folders.hpp"

namespace roundel::data {
namespace {

bool is_repository_name(std::string_view name) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789-_./";
  return std::ranges::count(name, '/') == 1 && !name.starts_with('/') && !name.starts_with('.') &&
         !name.ends_with('/') && lower_case(name).find_first_not_of(allowed) == std::string::npos;
}

std::optional<std::string> find_snapshot(const std::string& repository) {
  const std::size_t slash = repository.find('/');
  const fs::path folder =
      hub_cache_folder() /
      fmt::format("models--{}--{}", repository.substr(0, slash), repository.substr(slash + 1));
  if (!path_exists(folder / "refs/main")) return std::nullopt;
  fs::path snapshot = folder / "snapshots" / trimmed(read_text(folder / "refs/main", 1024));
  if (!is_folder(snapshot)) return std::nullopt;
  return snapshot;
}

}  // namespace

std::string find_model_folder(const std::string& name) {
  // A run's folder that happens to be called gpt2 must not change what that name means.
  const std::string repository = name == "gpt2"           ? "openai-community/gpt2"
                                 : name == "smollm2-135m" ? "HuggingFaceTB/SmolLM2-135M"
                                                          : name;
  if (repository == name) {
    if (is_folder(name)) return name;
    if (path_exists(name))
      throw InputError(name,
                       "is a file; name the model's folder instead, or give train a file of image "
                       "weights as --init-from");
    if (!is_repository_name(name)) {
      throw InputError(name, "is neither a folder nor a Hugging Face name of the form ORG/NAME");
    }
  }
  std::optional<std::string> snapshot = find_snapshot(repository);
  // The two models have the same vocabulary and merges.
  if (!snapshot && name == "smollm2-135m") snapshot = find_snapshot(repository + "-Instruct");
  if (snapshot) return *snapshot;
  throw InputError(name, fmt::format("is not {}in the Hugging Face cache, {}. Download it with "
                                     "`hf download {}`",
                                     repository == name ? "a folder, and is not " : "",
                                     hub_cache_folder().string(), repository));
}

}  // namespace roundel::data
