// Finds a Hugging Face folder by its path, or by its name in the local cache, without downloading.
#pragma once

#include <string>

namespace roundel::data {

/// `name` is a folder, ORG/NAME, or "gpt2" or "smollm2-135m" for those models' published folders.
/// Throws InputError, with the command that downloads it, if the cache lacks it.
std::string find_model_folder(const std::string& name);

}  // namespace roundel::data
