// Reads the command line of `train`, and describes its flags for --help.
#pragma once

#include <string>
#include <vector>

#include "train/config/table/flags.hpp"

namespace roundel::train {

struct CommandLine {
  Flags flags;
  /// The answer to --help or --version. If there is one, nothing is trained.
  std::string reply;
};

/// Throws InputError if one flag excludes another, or needs one that is missing.
void check_combination(const Flags& flags);

/// `arguments` excludes the program's name. The file of --config is left to merge_config(). Throws
/// InputError.
CommandLine parse_command_line(const std::string& program, std::vector<std::string> arguments);

}  // namespace roundel::train
