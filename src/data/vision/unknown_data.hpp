// Says what a path holds that is not data for an image model, and what to do about it.
#pragma once

#include "data/formats/files.hpp"

namespace roundel::data {

/// Both throw InputError.
[[noreturn]] void refuse_file(const InputFile& file);
[[noreturn]] void refuse_folder(const fs::path& folder);

/// Returns the start of a file as UTF-8, or nothing if it is not text.
std::optional<std::string> start_of_text(const InputFile& file);

}  // namespace roundel::data
