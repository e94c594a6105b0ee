// Chrome's trace format, which Perfetto reads too: the text of events, and the file that holds
// them. Each event's text begins with the comma that separates it from the one before.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "base/clock.hpp"

namespace roundel::trace {

struct Track {
  int rank = 0;
  int number = 0;
};

/// Appends a JSON string. Each byte that is not valid UTF-8 becomes U+FFFD.
void append_quoted(std::string& json, std::string_view text);

/// `arguments` are the members of a JSON object, or empty.
void append_span(std::string& json, Track track, std::string_view name, Duration begin,
                 Duration length, std::string_view arguments);
void append_instant(std::string& json, int rank, std::string_view name, Duration time);
void append_rank_name(std::string& json, int rank, std::string_view name);
void append_track_name(std::string& json, Track track, std::string_view name);

/// The file is valid JSON after every append, since a job may die at any time.
class TraceFile {
 public:
  /// Throws std::system_error, with EWOULDBLOCK if another TraceFile has the path.
  explicit TraceFile(const std::string& path);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  /// Takes the text of events. If it throws std::system_error, the file is left as it was.
  void append(std::string events);

 private:
  bool write_at_end(const std::string& text) const;

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::int64_t end_of_events_ = 0;
};

}  // namespace roundel::trace
