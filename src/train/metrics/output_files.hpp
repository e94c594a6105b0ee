// Operations on the files in --out, which are retried while the system fails. A failing or full
// disk is a SystemError. Any other cause, such as a missing permission, is an InputError.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <functional>
#include <string>
#include <system_error>

#include "data/formats/files.hpp"

namespace roundel::train {

/// Reports a failure to write that does not end the run.
using Warn = std::function<void(const std::string&)>;

/// `attempt` returns 0 or an errno. An error reads "`subject`: `failure`: " and then the cause.
inline void change_output(const std::string& subject, const std::string& failure,
                          const std::function<int()>& attempt) {
  const int code = data::retry(subject, attempt);
  if (code == 0) return;
  const std::string cause = failure + ": " + std::generic_category().message(code);
  if (data::is_out_of_room(code)) throw data::SystemError(subject, cause);
  throw data::InputError(subject, cause);
}

/// An error names `subject`, or else the path.
inline data::Descriptor open_output(const std::string& path, int flags,
                                    const std::string& subject = "") {
  int number = -1;
  change_output(subject.empty() ? path : subject, "cannot write", [&] {
    number = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
    return number < 0 ? errno : 0;
  });
  return data::Descriptor(number);
}

inline std::string read_output(const std::string& path) {
  const data::InputFile file(path);
  return file.read_up_to(0, file.size());
}

/// The file need not exist.
inline void remove_output(const std::string& path) {
  change_output(path, "cannot remove",
                [&] { return ::unlink(path.c_str()) == 0 || errno == ENOENT ? 0 : errno; });
}

}  // namespace roundel::train
