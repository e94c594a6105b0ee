#include "data/vision/spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace roundel::data {

std::string Spool::folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

Spool::Spool() : folder_(folder()) {
  std::string path;
  const int code = retry(folder_, [&] {
    path = folder_ + "/roundel-XXXXXX";
    const int number = ::mkostemp(path.data(), O_CLOEXEC);
    if (number < 0) return errno;
    file_ = Descriptor(number);
    return 0;
  });
  if (code != 0) throw std::system_error(code, std::generic_category(), folder_ + ": cannot write");
  ::unlink(path.c_str());
}

void Spool::append(std::string_view bytes) {
  write_at(file_, folder_, size_, bytes);
  size_ += bytes.size();
}

Bytes Spool::read(std::uint64_t offset, std::size_t bytes) const {
  Bytes target(bytes);
  std::size_t done = 0;
  const auto read_rest = [&] {
    while (done < bytes) {
      const ssize_t count =
          ::pread(file_.number(), &target[done], bytes - done, static_cast<off_t>(offset + done));
      if (count <= 0) return count == 0 ? EIO : errno;
      done += static_cast<std::size_t>(count);
    }
    return 0;
  };
  retry(folder_, read_rest, is_any_error);
  return target;
}

}  // namespace roundel::data
