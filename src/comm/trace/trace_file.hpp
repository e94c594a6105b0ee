// A Chrome trace file that is valid JSON after every append, since a job may die at any time.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

namespace roundel {

class TraceFile {
 public:
  /// Throws std::system_error, with EWOULDBLOCK if another TraceFile has the path.
  explicit TraceFile(const std::string& path);

  /// Takes the text of trace_events.hpp. Throws std::system_error, leaving the file as it was.
  void append(std::string events);

 private:
  bool write_at_end(const std::string& text) const;

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::int64_t end_of_events_ = 0;
};

}  // namespace roundel
