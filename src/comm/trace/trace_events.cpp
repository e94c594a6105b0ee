#include "comm/trace/trace_events.hpp"

#include <array>
#include <charconv>

#include "base/text.hpp"

namespace roundel::trace {
namespace {

void append_number(std::string& json, std::int64_t number) {
  std::array<char, 24> digits{};
  json.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

/// Whole nanoseconds, so that no rounding makes neighbours overlap.
void append_microseconds(std::string& json, Duration time) {
  const std::int64_t nanoseconds = std::max<std::int64_t>(time.count(), 0);
  append_number(json, nanoseconds / 1000);
  const std::size_t point = json.size();
  append_number(json, 1000 + nanoseconds % 1000);
  json[point] = '.';
}

void open_event(std::string& json, char kind, Track track, std::string_view name) {
  json.append(",\n{\"ph\":\"").append(1, kind).append("\",\"pid\":");
  append_number(json, track.rank);
  append_number(json.append(",\"tid\":"), track.number);
  append_quoted(json.append(",\"name\":"), name);
}

void append_name(std::string& json, Track track, const char* of_what, std::string_view name) {
  open_event(json, 'M', track, of_what);
  append_quoted(json.append(R"(,"args":{"name":)"), name);
  json.append("}}");
}

}  // namespace

void append_quoted(std::string& json, std::string_view text) {
  json += '"';
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    std::size_t length = 1;
    if (byte < 0x20) {
      json.append(byte < 0x10 ? "\\u000" : "\\u001").append(1, "0123456789abcdef"[byte % 16]);
    } else if (byte < 0x80) {
      if (byte == '"' || byte == '\\') json += '\\';
      json += text[0];
    } else if (const std::size_t valid = first_character(text).length; valid > 0) {
      json.append(text.substr(0, length = valid));
    } else {
      json.append("\\ufffd");
    }
    text.remove_prefix(length);
  }
  json += '"';
}

void append_span(std::string& json, Track track, std::string_view name, Duration begin,
                 Duration length, std::string_view arguments) {
  open_event(json, 'X', track, name);
  append_microseconds(json.append(",\"ts\":"), begin);
  append_microseconds(json.append(",\"dur\":"), length);
  if (!arguments.empty()) json.append(",\"args\":{").append(arguments).append("}");
  json += '}';
}

void append_mark(std::string& json, int rank, std::string_view name, Duration time) {
  open_event(json, 'i', {rank, 0}, name);
  append_microseconds(json.append(R"(,"s":"p","ts":)"), time);
  json += '}';
}

void append_rank_name(std::string& json, int rank, std::string_view name) {
  append_name(json, {rank, 0}, "process_name", name);
}

void append_track_name(std::string& json, Track track, std::string_view name) {
  append_name(json, track, "thread_name", name);
}

}  // namespace roundel::trace
