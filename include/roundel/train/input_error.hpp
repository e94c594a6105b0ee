// The two ways in which reading flags and files fails: bad input, and a failing system.
#pragma once

#include <stdexcept>
#include <string>

namespace roundel::data {

/// A bad flag or file, which ends a job with status 2.
class InputError : public std::runtime_error {
 public:
  /// `subject` is the flag or the file at fault.
  InputError(const std::string& subject, const std::string& cause)
      : std::runtime_error(subject + ": " + cause) {}
};

/// The system failed to deliver a file that may well be sound, as with EIO or ESTALE, even after
/// retries. The job saves and ends with status 1, so that a restart follows.
class SystemError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  SystemError(const std::string& path, const std::string& cause)
      : std::runtime_error(path + ": " + cause) {}
};

}  // namespace roundel::data
