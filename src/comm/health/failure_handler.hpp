// Calls the program's Options::on_failure.
#pragma once

#include <exception>
#include <string>

#include "base/log.hpp"
#include "roundel/options.hpp"

namespace roundel {

/// The library's threads have nobody to pass an exception to, so one is only logged.
inline void call_failure_handler(const Options& options, const Failure& failure, const Log& log) {
  if (!options.on_failure) return;
  try {
    options.on_failure(failure);
  } catch (const std::exception& error) {
    log.write(LogLevel::error, std::string("Options::on_failure threw: ") + error.what());
  }
}

}  // namespace roundel
