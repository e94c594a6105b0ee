// What the commands share with main.cpp. Each command's folder has a command.hpp that declares
// its flags. Only main.cpp includes those headers, because CLI11 is slow to compile.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/exit_status.hpp"
#include "data/formats/strings.hpp"
#include "roundel/common/usage_error.hpp"
#include "roundel/options.hpp"

namespace roundel::tool {

struct Invocation {
  bool is_root;                        ///< Only rank 0 prints what all ranks would say alike.
  std::vector<std::string> passed_on;  ///< These are the words after --.
};

/// Runs a command whose flags have been parsed, and returns the exit status.
using Action = std::function<int(const Invocation&)>;

/// Messages quote the names of users' files, which must not forge a line or drive the terminal.
inline void print_error(const std::string& cause, const std::string& place = "") {
  std::cerr << "roundel: error" + place + ": " + data::printable(cause) + "\n";
}

inline int refuse(bool is_root, const std::string& cause) {
  if (is_root) print_error(cause);
  return status_bad_input;
}

/// The commands that use MPI have nothing to save and never wait long, so a failure just exits.
inline Options tool_options() {
  Options options;
  options.timeout = std::chrono::minutes(5);
  options.on_failure = [](const Failure& failure) {
    // The first exit ends the job, so let the rank that found the fault print it first.
    if (!failure.found_here) std::this_thread::sleep_for(std::chrono::seconds(2));
    std::_Exit(status_failed);
  };
  return options;
}

template <class Number>
CLI::Validator in_range(Number min, Number max) {
  return CLI::Range(min, max).description("");
}

inline void add_encoding_flag(CLI::App& flags, std::optional<std::string>& target,
                              const std::string& subject) {
  flags.add_option("--encoding", target,
                   "Of " + subject + ". Default: UTF-8, or what a byte order mark says");
}

}  // namespace roundel::tool
