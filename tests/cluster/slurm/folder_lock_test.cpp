// The lock on a run's folder. Two locks of one process exclude each other as two jobs do.
#include "train/checkpoint/folder_lock.hpp"

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "roundel/train/input_error.hpp"
#include "support/text_checks.hpp"

namespace {

int flock_error = 0;
int flock_failures = 0;

}  // namespace

/// Takes the place of the C library's, and fails with `flock_error` while failures are left.
extern "C" int flock(int file, int operation) noexcept {
  if (flock_failures == 0) return static_cast<int>(::syscall(SYS_flock, file, operation));
  --flock_failures;
  errno = flock_error;
  return -1;
}

namespace roundel::testing {
namespace {

using train::FolderLock;
namespace fs = std::filesystem;

class FolderLocks : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(folder.data()), nullptr);
    ::setenv("ROUNDEL_FILE_RETRY", "0.3", 1);
    flock_failures = 0;
  }
  void TearDown() override { fs::remove_all(folder); }

  FolderLock lock(const char* job, const char* restarts = "0", bool resumes = true) const {
    ::setenv("SLURM_JOB_ID", job, 1);
    ::setenv("SLURM_RESTART_COUNT", restarts, 1);
    return {folder, std::chrono::milliseconds(resumes ? 1 : 0)};
  }
  std::string refusal(const char* job, const char* restarts = "0", bool resumes = true) const {
    return error_from<data::InputError>([&] { lock(job, restarts, resumes); });
  }
  static std::string loss_of(const FolderLock& held) {
    return error_from<data::SystemError>([&] { held.check(); });
  }

  std::string folder = fs::temp_directory_path() / "a run XXXXXX";
};

TEST_F(FolderLocks, ARequeuedJobTakesOverAndTheOldHolderMayNotSave) {
  const FolderLock frozen = lock("7");
  frozen.check();
  const FolderLock requeued = lock("7", "1");
  EXPECT_TRUE(mentions(requeued.warning(), {"took over", "Slurm job 7"}));
  requeued.check();
  EXPECT_TRUE(mentions(loss_of(frozen), {folder, "taken it over"}));
  EXPECT_TRUE(mentions(refusal("7"), {"in use by another job", "restart 1"}));
}

TEST_F(FolderLocks, AnotherJobIsToldHowToClearTheLock) {
  const FolderLock held = lock("7");
  for (const char* job : {"", "70", "8"}) {
    EXPECT_TRUE(mentions(refusal(job, "1"), {"Slurm job 7)", "rm -- '" + folder + "/.lock'"}));
  }
  held.check();
}

TEST_F(FolderLocks, WithinOneRunOfAJobOnlyAResumeOnAnotherNodeTakesOver) {
  const FolderLock held = lock("7");
  EXPECT_TRUE(mentions(refusal("7"), {"in use by another job"}));
  std::ofstream(folder + "/.lock") << "process 1 on another-node, Slurm job 7\n";
  EXPECT_TRUE(mentions(refusal("7", "0", /*resumes=*/false), {"in use by another job"}));
  EXPECT_TRUE(mentions(lock("7").warning(), {"took over", "another-node"}));
}

TEST_F(FolderLocks, OnlyALaterLaunchOfTheSameElasticJobTakesOver) {
  const auto become = [](const char* launch) { ::setenv("ROUNDEL_ELASTIC_LAUNCH", launch, 1); };
  become("55.2.4");
  const FolderLock orphan = lock("");
  for (const char* launch : {"55.1.4", "55.2.4", "56.3.4"}) {
    become(launch);
    EXPECT_TRUE(mentions(refusal(""), {"in use by another job", "launch 2 of roundel run 55"}));
  }
  become("55.3.4");
  const FolderLock next = lock("");
  EXPECT_TRUE(mentions(next.warning(), {"took over", "an earlier launch"}));
  EXPECT_TRUE(next.is_held() && next.may_have_orphans());
  become("55.2.4");
  EXPECT_TRUE(orphan.is_superseded() && !orphan.is_held());
  // A server that frees a lock lets the next launch write its line into the same file.
  become("55.3.4");
  std::ofstream(folder + "/.lock") << "process 1 on h2, launch 4 of roundel run 55\n";
  EXPECT_FALSE(next.is_held());
  ::unsetenv("ROUNDEL_ELASTIC_LAUNCH");
}

TEST_F(FolderLocks, ADeletedOrReplacedFolderIsNoticed) {
  const FolderLock held = lock("");
  fs::remove_all(folder);
  EXPECT_TRUE(mentions(loss_of(held), {folder, "deleted"}));
  fs::create_directory(folder);
  const FolderLock second = lock("");
  EXPECT_TRUE(mentions(loss_of(held), {folder, "replaced"}));
}

TEST_F(FolderLocks, AFailingFileSystemIsNotOneWithoutLocks) {
  for (const int code : {EIO, ESTALE}) {
    flock_error = code;
    flock_failures = 1;
    {
      const FolderLock retried = lock("");
      EXPECT_EQ(retried.warning(), "");
      EXPECT_TRUE(mentions(refusal(""), {"in use by another job"}));
    }
    flock_failures = 1'000'000;
    EXPECT_TRUE(mentions(error_from<data::SystemError>([&] { lock(""); }), {folder}));
  }
  for (const int code : {ENOLCK, ENOSYS}) {
    flock_error = code;
    const FolderLock unguarded = lock("");
    EXPECT_TRUE(mentions(unguarded.warning(), {"cannot be locked"}));
    unguarded.check();
  }
}

}  // namespace
}  // namespace roundel::testing
