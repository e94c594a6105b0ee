// Completes the flags of the command line from the file of --config.
#pragma once

#include <string>

#include "train/config/table/flags.hpp"

namespace roundel::train {

/// `text` holds the contents of `given.config`. The command line wins over the same setting in the
/// file, and over any that it excludes or replaces. Throws InputError.
Flags merge_config(const Flags& given, const std::string& text);

}  // namespace roundel::train
