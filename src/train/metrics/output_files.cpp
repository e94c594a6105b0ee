#include "train/metrics/output_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace roundel::train {

void change_output(const std::string& subject, const std::string& failure,
                   const std::function<int()>& attempt) {
  const int code = data::retry(subject, attempt);
  if (code == 0) return;
  const std::string cause = failure + ": " + std::generic_category().message(code);
  if (data::is_out_of_room(code)) throw data::SystemError(subject, cause);
  throw data::InputError(subject, cause);
}

data::Descriptor open_output(const std::string& path, int flags) {
  int number = -1;
  change_output(path, "cannot write", [&] {
    number = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
    return number < 0 ? errno : 0;
  });
  return data::Descriptor(number);
}

std::string read_output(const std::string& path) {
  const data::InputFile file(path);
  std::string contents(file.size(), '\0');
  file.read(0, contents.data(), contents.size());
  return contents;
}

void remove_output(const std::string& path) {
  change_output(path, "cannot remove",
                [&] { return ::unlink(path.c_str()) == 0 || errno == ENOENT ? 0 : errno; });
}

}  // namespace roundel::train
