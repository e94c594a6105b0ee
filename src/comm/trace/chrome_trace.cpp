#include "comm/trace/chrome_trace.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <system_error>

#include "base/text.hpp"

namespace roundel::trace {
namespace {

void append_number(std::string& json, std::int64_t number) {
  std::array<char, 24> digits{};
  json.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

/// Prints all three decimals, so that no rounding makes neighbouring spans overlap.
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

constexpr const char* trace_header = R"({"displayTimeUnit":"ms","traceEvents":[
{"ph":"M","pid":0,"tid":0,"name":"process_sort_index","args":{"sort_index":0}})";
constexpr const char* trace_trailer = "\n]}\n";

[[noreturn]] void throw_trace_error(int code) {
  throw std::system_error(code, std::generic_category());
}

/// Does not truncate the file, which another context may be writing, or wait for a pipe's reader.
std::FILE* open_trace(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666);
  std::FILE* file = descriptor < 0 ? nullptr : ::fdopen(descriptor, "w");
  if (file == nullptr) throw_trace_error(errno);
  return file;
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

void append_instant(std::string& json, int rank, std::string_view name, Duration time) {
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

TraceFile::TraceFile(const std::string& path) : file_(open_trace(path), std::fclose) {
  const int descriptor = ::fileno(file_.get());
  // Some file systems have no locks, so only a lock that is taken counts as an error.
  if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) throw_trace_error(errno);
  if (::ftruncate(descriptor, 0) != 0) throw_trace_error(errno);
  append(trace_header);
}

// Closing alone would leave the lock with any forked child that still has the descriptor.
TraceFile::~TraceFile() { ::flock(::fileno(file_.get()), LOCK_UN); }

void TraceFile::append(std::string events) {
  const auto length = std::ssize(events);
  if (write_at_end(events.append(trace_trailer))) {
    end_of_events_ += length;
    return;
  }
  const int code = errno;
  if (::ftruncate(::fileno(file_.get()), end_of_events_) == 0) write_at_end(trace_trailer);
  throw_trace_error(code);
}

bool TraceFile::write_at_end(const std::string& text) const {
  for (std::int64_t done = 0; done < std::ssize(text);) {
    const ssize_t written = ::pwrite(::fileno(file_.get()), text.data() + done, text.size() - done,
                                     end_of_events_ + done);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += written;
  }
  return true;
}

}  // namespace roundel::trace
