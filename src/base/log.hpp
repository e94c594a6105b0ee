// A context's log on standard error. It is not registered with spdlog, so the host program's own
// loggers are untouched. Any thread may write, and waits a second at most if the stream is blocked.
#pragma once

#include <string>

#include "roundel/options.hpp"

namespace roundel {

class Log {
 public:
  Log(int rank, LogLevel level);

  bool shows(LogLevel level) const { return level >= level_ && level != LogLevel::off; }
  void write(LogLevel level, const std::string& message) const;

 private:
  LogLevel level_;
  std::string name_;
};

}  // namespace roundel
