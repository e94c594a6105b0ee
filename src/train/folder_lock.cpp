#include "train/folder_lock.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <sys/stat.h>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

std::string describe_this_process() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  const char* job = std::getenv("SLURM_JOB_ID");
  return fmt::format("process {} on {}{}\n", ::getpid(), host.data(),
                     job != nullptr ? fmt::format(", Slurm job {}", job) : "");
}

}  // namespace

FolderLock::FolderLock(const std::string& folder, std::chrono::milliseconds patience)
    : folder_(folder) {
  const std::string subject = "--out " + folder;
  const std::string path = folder + "/" + file_name;
  // NFS grants an exclusive lock only on a file that is open for writing.
  file_ = data::Descriptor(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (file_.number() < 0) {
    throw data::InputError(subject, "cannot write: " + data::system_message());
  }
  const auto end = std::chrono::steady_clock::now() + patience;
  while (::flock(file_.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      const std::string cause = data::system_message();
      warning_ =
          fmt::format("{} cannot be locked ({}), so nothing keeps a second job from resuming there",
                      subject, cause);
      return;
    }
    if (std::chrono::steady_clock::now() >= end) {
      std::string holder;
      std::getline(std::ifstream(path), holder);
      throw data::InputError(
          subject, fmt::format("is in use by another job{}. Wait for it, or choose another folder",
                               holder.empty() ? "" : fmt::format(" ({:.200})", holder)));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  // The text only serves that message, so a full disk may go without it.
  const std::string holder = describe_this_process();
  [[maybe_unused]] const bool signed_by_holder =
      ::ftruncate(file_.number(), 0) == 0 &&
      ::write(file_.number(), holder.data(), holder.size()) > 0;
}

void FolderLock::check() const {
  struct stat locked {};
  struct stat present {};
  if (::fstat(file_.number(), &locked) != 0 ||
      ::stat((folder_ + "/" + file_name).c_str(), &present) != 0 ||
      locked.st_dev != present.st_dev || locked.st_ino != present.st_ino) {
    throw data::SystemError("--out " + folder_,
                            "was deleted or replaced, or another job has taken it over");
  }
}

}  // namespace roundel::train
