#include "comm/trace/trace_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace roundel {
namespace {

constexpr const char* trace_header = R"({"displayTimeUnit":"ms","traceEvents":[
{"ph":"M","pid":0,"tid":0,"name":"process_sort_index","args":{"sort_index":0}})";
constexpr const char* trace_trailer = "\n]}\n";

[[noreturn]] void throw_trace_error(int code) {
  throw std::system_error(code, std::generic_category());
}

/// Neither empties the file, which may be another's, nor waits for the reader of a pipe.
std::FILE* open_trace(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666);
  std::FILE* file = descriptor < 0 ? nullptr : ::fdopen(descriptor, "w");
  if (file == nullptr) throw_trace_error(errno);
  return file;
}

}  // namespace

TraceFile::TraceFile(const std::string& path) : file_(open_trace(path), std::fclose) {
  const int descriptor = ::fileno(file_.get());
  // Some file systems have no locks.
  if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) throw_trace_error(errno);
  if (::ftruncate(descriptor, 0) != 0) throw_trace_error(errno);
  append(trace_header);
}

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

}  // namespace roundel
