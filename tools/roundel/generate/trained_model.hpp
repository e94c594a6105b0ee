// Opens a language model for use: a Hugging Face folder, a run's folder, or one of a run's files.
#pragma once

#include <iosfwd>
#include <string>

#include "models/language/language_model.hpp"

namespace roundel::tool {

/// Tells such a name from a model of another kind.
bool is_language_model(const std::string& name);

/// An unfinished run gives its newest checkpoint, and `messages` is told so. Throws InputError.
models::LanguageModel open_trained_model(const std::string& name, std::ostream& messages);

}  // namespace roundel::tool
