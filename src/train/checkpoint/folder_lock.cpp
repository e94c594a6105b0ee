#include "train/checkpoint/folder_lock.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <thread>

#include "base/elastic_launch.hpp"
#include "data/formats/strings.hpp"
#include "train/metrics/output_files.hpp"

namespace roundel::train {
namespace {

/// The process that holds a lock, as the line in the lock file describes it.
struct LockHolder {
  std::string host;
  unsigned long slurm_job = 0;
  unsigned long restarts = 0;
  ElasticLaunch launch;  ///< Its number is 0 for a job that was started in another way.

  static LockHolder this_process() {
    std::array<char, 256> name{};
    ::gethostname(name.data(), name.size() - 1);
    const auto number_in = [](const char* variable) {
      const char* value = std::getenv(variable);
      return value != nullptr ? std::strtoul(value, nullptr, 10) : 0;
    };
    return {name.data(), number_in("SLURM_JOB_ID"), number_in("SLURM_RESTART_COUNT"),
            ElasticLaunch::of_this_process().value_or(ElasticLaunch{})};
  }

  /// Fields that the line lacks keep their defaults.
  static LockHolder parse(const std::string& line) {
    std::array<char, 256> name{};
    LockHolder holder;
    // NOLINTNEXTLINE(cert-err34-c): a number that does not convert stays 0.
    std::sscanf(line.c_str(), "process %*d on %255[^,], Slurm job %lu, restart %lu", name.data(),
                &holder.slurm_job, &holder.restarts);
    holder.host = name.data();
    if (const std::size_t at = line.find(", launch "); at != std::string::npos) {
      // NOLINTNEXTLINE(cert-err34-c): as above.
      std::sscanf(line.c_str() + at, ", launch %d of roundel run %lu", &holder.launch.number,
                  &holder.launch.run);
    }
    return holder;
  }

  std::string describe() const {
    std::string line = fmt::format("process {} on {}", ::getpid(), host);
    if (slurm_job != 0) line += fmt::format(", Slurm job {}", slurm_job);
    if (slurm_job != 0 && restarts != 0) line += fmt::format(", restart {}", restarts);
    if (launch.number != 0)
      line += fmt::format(", launch {} of roundel run {}", launch.number, launch.run);
    return line + "\n";
  }

  /// A Slurm job may take over only its own lock: after a requeue, which has ended the holder, or
  /// when it resumes on another node. A holder on this node since the last requeue is still alive.
  bool may_take_over(const LockHolder& holder, bool resumes) const {
    if (launch.number != 0 && launch.run == holder.launch.run)
      return launch.supersedes(holder.launch);
    if (slurm_job == 0 || slurm_job != holder.slurm_job) return false;
    if (restarts != holder.restarts) return restarts > holder.restarts;
    return resumes && host != holder.host;
  }
};

std::string holder_line_in(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

}  // namespace

FolderLock::FolderLock(const std::string& folder, std::chrono::milliseconds timeout)
    : subject_("--out " + folder), path_(folder + "/" + file_name) {
  const LockHolder self = LockHolder::this_process();
  may_have_orphans_ = self.launch.number > 1;
  const auto end = std::chrono::steady_clock::now() + timeout;
  for (int code = 0; (code = try_lock()) != 0;) {
    if (code != EWOULDBLOCK) {
      warning_ =
          fmt::format("{} cannot be locked ({}), so nothing keeps a second job from resuming there",
                      subject_, std::generic_category().message(code));
      return;
    }
    if (std::chrono::steady_clock::now() < end) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      continue;
    }
    const std::string line = holder_line_in(path_);
    const std::string holder =
        line.empty() ? "" : " (" + escape_controls(line.substr(0, 200)) + ")";
    if (!warning_.empty() || !self.may_take_over(LockHolder::parse(line), timeout.count() > 0)) {
      throw data::InputError(
          subject_,
          fmt::format("is in use by another job{}. Wait for it, or choose another folder. "
                      "If that job's node has crashed, clear its lock: rm -- {}",
                      holder, data::shell_quoted(path_)));
    }
    // Nobody can release the old lock, so a new file takes the place of the locked one. Should the
    // holder wake up, its check() fails before it saves.
    file_ = data::Descriptor();
    code = data::retry(subject_, [&] { return ::unlink(path_.c_str()) == 0 ? 0 : errno; });
    if (code != 0 && code != ENOENT) {
      throw data::InputError(subject_, "cannot write: " + std::generic_category().message(code));
    }
    may_have_orphans_ = true;
    warning_ = fmt::format("{}: took over the lock that {} left behind{}", subject_,
                           self.launch.number > 1 ? "an earlier launch" : "this Slurm job", holder);
  }
  // On a full disk the line may not fit. The lock still works then, but cannot be taken over.
  const std::string line = self.describe();
  data::retry(subject_, [&] {
    const bool written = ::ftruncate(file_.number(), 0) == 0 &&
                         ::pwrite(file_.number(), line.data(), line.size(), 0) >= 0 &&
                         ::fdatasync(file_.number()) == 0;
    return written ? 0 : errno;
  });
}

int FolderLock::try_lock() {
  int result = 0;
  // Each attempt opens the file again, since a stale NFS handle stays stale.
  data::retry(subject_, [&] {
    // NFS grants an exclusive lock only on a file that is open for writing.
    file_ = open_output(path_, O_RDWR | O_CREAT, subject_);
    result = ::flock(file_.number(), LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    return result == EWOULDBLOCK || result == ENOLCK ? 0 : result;
  });
  return result;
}

bool FolderLock::is_held() const {
  const std::optional<data::FileStatus> present = data::file_status(path_);
  if (!present) return false;
  data::FileStatus locked{};
  const int code = data::retry(
      subject_, [&] { return ::fstat(file_.number(), &locked) == 0 ? 0 : errno; },
      data::is_read_fault);
  // An NFSv4 server frees the locks of a silent host, so the same file may have a new holder.
  return code == 0 && locked.st_dev == present->st_dev && locked.st_ino == present->st_ino &&
         !is_superseded();
}

bool FolderLock::is_superseded() const {
  const std::optional<ElasticLaunch> own = ElasticLaunch::of_this_process();
  return own && LockHolder::parse(holder_line_in(path_)).launch.supersedes(*own);
}

void FolderLock::throw_lost(const std::string& suffix) const {
  throw data::SystemError(subject_,
                          "was deleted or replaced, or another job has taken it over" + suffix);
}

}  // namespace roundel::train
