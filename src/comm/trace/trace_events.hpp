// The text of events in Chrome's trace format. Each begins with the comma that follows another.
#pragma once

#include <string>
#include <string_view>

#include "base/clock.hpp"

namespace roundel::trace {

struct Track {
  int rank = 0;
  int number = 0;
};

/// As a JSON string. Each byte that is not valid UTF-8 becomes U+FFFD.
void append_quoted(std::string& json, std::string_view text);

/// `arguments` are the members of a JSON object, or empty.
void append_span(std::string& json, Track track, std::string_view name, Duration begin,
                 Duration length, std::string_view arguments);
void append_mark(std::string& json, int rank, std::string_view name, Duration time);
void append_rank_name(std::string& json, int rank, std::string_view name);
void append_track_name(std::string& json, Track track, std::string_view name);

}  // namespace roundel::trace
