#include "data/language/partial_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace roundel::data {

PartialFile::PartialFile(std::string path, const std::string& ending)
    : path_(std::move(path)), partial_path_(path_ + ending) {
  const auto create = [&] {
    const int number =
        ::open(partial_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (number < 0) return errno;
    file_ = Descriptor(number);
    return 0;
  };
  check_written(path_, retry(path_, create));
}

PartialFile::~PartialFile() {
  if (!partial_path_.empty()) ::unlink(partial_path_.c_str());
}

void PartialFile::append(std::string_view bytes) {
  overwrite(size_, bytes);
  size_ += bytes.size();
}

void PartialFile::overwrite(std::uint64_t offset, std::string_view bytes) {
  write_at(file_, path_, offset, bytes);
}

void PartialFile::commit() {
  // A failed fsync() is not retried, because the kernel may have dropped the pages.
  check_written(path_, ::fsync(file_.number()) == 0 ? file_.close() : errno);
  check_written(path_,
                retry_fs(path_, [&](auto& error) { fs::rename(partial_path_, path_, error); }));
  partial_path_.clear();
}

}  // namespace roundel::data
