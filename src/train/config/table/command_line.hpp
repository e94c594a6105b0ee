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

/// `arguments` excludes the program's name. Throws InputError.
CommandLine parse_command_line(const std::string& program, std::vector<std::string> arguments);

}  // namespace roundel::train
