// Reading and writing while the system fails, and files that change under a data set. The linker
// sends the file operations of the code under test through the wrappers below.
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <limits>
#include <thread>

#include "data/formats/files.hpp"
#include "data/formats/shard_files.hpp"
#include "data/image_fixtures.hpp"
#include "data/index/index_session.hpp"

namespace {

/// The operations numbered from `first` to `last` fail with `code`.
struct FaultPlan {
  int first = -1;
  int last = -1;
  int code = EIO;
  int seen = 0;
  bool fails_close = false;
};
thread_local FaultPlan fault_plan;

bool fails_now() {
  const int number = fault_plan.seen++;
  if (number < fault_plan.first || number > fault_plan.last) return false;
  errno = fault_plan.code;
  return true;
}

}  // namespace

#define WRAP(Result, name, parameters, arguments, failure) \
  Result __real_##name parameters;                         \
  Result __wrap_##name parameters { return fails_now() ? (failure) : __real_##name arguments; }

// The linker cannot wrap the calls that libstdc++ makes for std::filesystem, so this program
// defines those symbols itself. Each call takes at most four arguments, each in a register of its
// own.
#define INTERPOSE(name, failure)                                               \
  long faulty_##name(long a, long b, long c, long d) __asm__(#name);           \
  long faulty_##name(long a, long b, long c, long d) {                         \
    static const auto real =                                                   \
        reinterpret_cast<decltype(&faulty_##name)>(::dlsym(RTLD_NEXT, #name)); \
    return fails_now() ? (failure) : real(a, b, c, d);                         \
  }

extern "C" {
INTERPOSE(stat, -1)
INTERPOSE(lstat, -1)
INTERPOSE(opendir, 0)
INTERPOSE(openat, -1)
INTERPOSE(readdir, 0)
WRAP(int, stat64, (const char* path, void* status), (path, status), -1)
WRAP(int, fstat64, (int file, void* status), (file, status), -1)
WRAP(ssize_t, write, (int file, const void* bytes, size_t count), (file, bytes, count), -1)
WRAP(int, fsync, (int file), (file), -1)
WRAP(int, rename, (const char* from, const char* to), (from, to), -1)
WRAP(int, open64, (const char* path, int flags, mode_t mode), (path, flags, mode), -1)
WRAP(ssize_t, pread64, (int file, void* bytes, size_t count, off_t at), (file, bytes, count, at),
     -1)

int __real_close(int file);
int __wrap_close(int file) {
  const int result = __real_close(file);
  if (!fault_plan.fails_close) return result;
  errno = fault_plan.code;
  return -1;
}
}

namespace roundel::testing {
namespace {

using namespace data;
namespace fs = std::filesystem;

constexpr int for_ever = std::numeric_limits<int>::max();

class FileFaults : public ::testing::Test {
 protected:
  FileFaults() { retry_for("30"); }
  ~FileFaults() override {
    fault_plan = {};
    raise_open_file_limit();
  }

  static void retry_for(const char* seconds) { ::setenv("ROUNDEL_FILE_RETRY", seconds, 1); }

  static std::string record(int shade) { return record_part(image_payload(1, shade_png(shade))); }
  static std::string shard(int shade) {
    return tar_member("a.cls", "1") + tar_member("a.png", shade_png(shade)) + tar_end;
  }

  /// Returns the paths of a data set in each format.
  std::vector<std::string> write_every_format() const {
    write_file(folder_ / "tree/train/ant/1.png", shade_png(1));
    write_file(folder_ / "tree/val/ant/1.png", shade_png(2));
    fs::create_directory_symlink("ant", folder_ / "tree/train/bee");
    write_file(folder_ / "rec/train.rec", record(3) + record(4));
    write_file(folder_ / "rec/train.idx", fmt::format("0\t{}\n", record(3).size()));
    write_file(folder_ / "rec/classes.txt", "ant\nbee\n");
    write_file(folder_ / "tar/train.tar", shard(5));
    write_file(folder_ / "tar/val.tgz", gzipped(shard(6)));
    write_file(folder_ / "cifar/data_batch_1.bin", std::string(3073, 1));
    write_file(folder_ / "idx/train-images-idx3-ubyte.gz", gzipped(idx_bytes({1, 1, 2}, "ab")));
    write_file(folder_ / "idx/train-labels-idx1-ubyte", idx_bytes({1}, "\x01"));
    return {folder_ / "tree",  folder_ / "rec", folder_ / "tar",
            folder_ / "cifar", folder_ / "idx", write_dataset(folder_ / "arrays", {2}, {0, 1})};
  }

  /// Everything that a run learns from a path.
  static std::string contents_of(const std::string& path) {
    std::string contents;
    for (const Split split : {Split::training, Split::validation}) {
      if (split == Split::validation && !has_validation_split(path)) break;
      const auto dataset = open_dataset(path, split);
      contents += bytes_of(dataset->labels()) + describe(dataset->extent());
      for (const std::string& name : dataset->class_names()) contents += name;
      for (int index = 0; index < dataset->size(); ++index) contents += sample_of(*dataset, index);
    }
    return contents;
  }

  /// Writes 70 shards, and lets only 64 stay open.
  void write_shards() const {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 256;
    ::setrlimit(RLIMIT_NOFILE, &limit);
    for (int number = 0; number < 70; ++number) write_file(shard_path(number), record(number));
  }
  std::string shard_path(int number) const { return folder_ / fmt::format("{:02}.rec", number); }

  static void overwrite(const std::string& path, std::size_t offset, const std::string& bytes) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(static_cast<std::streamoff>(offset)) << bytes;
  }

  static int errno_of_writing(const std::string& path) {
    try {
      write_atomically(path, {"new ", "bytes"});
      return 0;
    } catch (const std::system_error& error) {
      return error.code().value();
    }
  }

  TemporaryFolder folder_;
};

TEST_F(FileFaults, FaultsReachTheCallsOfStdFilesystem) {
  retry_for("0");
  fault_plan = {0, 0};
  EXPECT_THROW(path_exists(folder_.path()), SystemError);
  fault_plan = {0, 0};
  EXPECT_THROW(is_folder(folder_.path()), SystemError);
  for (const int operation : {0, 1}) {  // The folder is opened, and then read.
    fault_plan = {operation, operation};
    EXPECT_THROW(list_folder(folder_.path()), SystemError);
  }
}

TEST_F(FileFaults, OneFailureOfAnyOperationChangesNothing) {
  constexpr int codes[] = {EIO, ESTALE, ETIMEDOUT, ENOMEM, EMFILE};
  for (const std::string& path : write_every_format()) {
    fault_plan = {};
    const std::string expected = contents_of(path);
    const int operations = fault_plan.seen;
    ASSERT_GT(operations, 5);
    // Each retry sleeps, so the cases run side by side.
    std::vector<std::future<std::string>> results(operations);
    for (int number = 0; number < operations; ++number) {
      results[number] = std::async(std::launch::async, [&, number] {
        fault_plan = {number, number, codes[number % std::size(codes)]};
        return contents_of(path);
      });
    }
    for (auto& result : results) EXPECT_TRUE(result.get() == expected) << path;
  }
}

TEST_F(FileFaults, ALastingFailureOfAnyOperationIsASystemError) {
  retry_for("0");
  for (const std::string& path : write_every_format()) {
    fault_plan = {};
    contents_of(path);
    for (int number = fault_plan.seen - 1; number >= 0; --number) {
      fault_plan = {number, for_ever};
      EXPECT_TRUE(mentions(error_from<SystemError>([&] { contents_of(path); }),
                           {"/", "Input/output error", "ROUNDEL_FILE_RETRY"}))
          << path << ", operation " << number;
    }
  }
}

TEST_F(FileFaults, AReadThatRunsOutOfRoomIsASystemErrorAndAnIndexGoesElsewhere) {
  retry_for("0");
  const std::string tree = write_every_format()[0];
  fault_plan = {};
  const std::string expected = contents_of(tree);
  for (int number = fault_plan.seen - 1; number >= 0; --number) {
    for (const int code : {ENOSPC, EDQUOT}) {
      fault_plan = {number, number, code};
      std::string found;
      ::testing::internal::CaptureStderr();
      error_from<SystemError>([&] { found = contents_of(tree); });
      const std::string warnings = ::testing::internal::GetCapturedStderr();
      if (found.empty()) continue;
      EXPECT_TRUE(found == expected) << "operation " << number;
      EXPECT_TRUE(mentions(warnings, {"index is in memory"})) << "operation " << number;
    }
  }
}

TEST_F(FileFaults, AFaultInTheCacheOfIndexesChangesNothing) {
  retry_for("0");
  const std::string shard = write_every_format()[2] + "/train.tar";
  const std::string expected = contents_of(shard);
  const TemporaryFolder places;
  ::setenv("ROUNDEL_CACHE", (places / "cache").c_str(), 1);
  ::setenv("TMPDIR", places.path().c_str(), 1);
  const IndexSession session([](const std::string&) {});
  ::unsetenv("TMPDIR");
  for (const bool is_cached : {false, true}) {
    for (int number = 0, operations = 1; number < operations; ++number) {
      for (const auto& entry : fs::directory_iterator(places.path())) fs::remove_all(entry);
      if (is_cached) contents_of(shard);
      fault_plan = {number, number, number % 2 == 0 ? EIO : ENOSPC};
      std::string found = expected;
      error_from<SystemError>([&] { found = contents_of(shard); });
      operations = std::max(operations, std::exchange(fault_plan, {}).seen);
      EXPECT_TRUE(found == expected && contents_of(shard) == expected) << "operation " << number;
    }
  }
}

TEST_F(FileFaults, AllShardsStayOpenUnlessTheLimitOnFilesForbidsIt) {
  write_shards();
  EXPECT_TRUE(mentions(notes_on(folder_.path()), {"6 of the 70 shards", "ulimit -n", "280"}));
  raise_open_file_limit();
  EXPECT_EQ(notes_on(folder_.path()), "");
  const auto dataset = open_training(folder_.path());
  fault_plan = {};
  shades_of(*dataset);
  EXPECT_EQ(fault_plan.seen, 2 * 70);  // A record takes two reads, and nothing is opened.
}

TEST_F(FileFaults, AStaleHandleIsOpenedAgainUnlessTheFileIsAnother) {
  const InputFile file(write_file(folder_ / "file", "abc"));
  const auto read_with_dead_handle = [&] {
    // Like a stale handle, one that is open only for writing fails every read.
    const Descriptor dead(::open("/dev/null", O_WRONLY | O_CLOEXEC));
    ::dup2(dead.number(), file.descriptor());
    char letter = 0;
    file.read(1, &letter, 1);
    return letter;
  };
  EXPECT_EQ(read_with_dead_handle(), 'b');
  fs::rename(write_file(folder_ / "other", "wxyz"), file.path());
  retry_for("0.02");
  EXPECT_TRUE(mentions(error_from<SystemError>(read_with_dead_handle), {file.path()}));
}

TEST_F(FileFaults, AFolderThatIsAwayIsAwaitedAndThenASystemError) {
  write_file(folder_ / "tree/ant/1.png", shade_png(7));
  write_shards();
  const auto tree = open_training(folder_ / "tree");
  const auto shards = open_training(folder_.path());
  for (const auto& [dataset, path] :
       {std::pair(tree.get(), folder_ / "tree"), std::pair(shards.get(), shard_path(69))}) {
    const auto read_last = [last = dataset] { return sample_of(*last, last->size() - 1); };
    const std::string expected = read_last();
    fs::rename(path, folder_ / "away");
    retry_for("0.02");
    EXPECT_TRUE(mentions(error_from<SystemError>(read_last), {path, "No such file"}));
    EXPECT_NO_THROW(check_files_unchanged());
    retry_for("30");
    auto sample = std::async(std::launch::async, read_last);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    fs::rename(folder_ / "away", path);
    EXPECT_TRUE(sample.get() == expected);
  }
}

TEST_F(FileFaults, ALinkThatWasAlwaysBrokenIsACorruptSample) {
  write_file(folder_ / "ant/1.png", shade_png(1));
  fs::create_symlink("nowhere", folder_ / "ant/2.png");
  const auto dataset = open_training(folder_.path());
  EXPECT_TRUE(mentions(error_from<CorruptSample>([&] { sample_of(*dataset, 1); }), {"2.png"}));
}

TEST_F(FileFaults, AMalformedRetryTimeIsRefused) {
  retry_for("soon");
  EXPECT_TRUE(mentions(refusal_of(folder_.path()), {"ROUNDEL_FILE_RETRY", "\"soon\""}));
}

TEST_F(FileFaults, AnAtomicWriteStartsAgainUnlessTheDiskIsFull) {
  const std::string path = folder_ / "file";
  constexpr int operations = 5;  // It opens, writes twice, syncs and renames.
  for (int number = 0; number < operations; ++number) {
    for (const int code : {EIO, ESTALE, ENOSPC, EDQUOT}) {
      write_file(path, "old");
      fault_plan = {number, number, code};
      const bool is_full = code == ENOSPC || code == EDQUOT;
      EXPECT_EQ(errno_of_writing(path), is_full ? code : 0);
      fault_plan = {};
      EXPECT_EQ(read_file(path), is_full ? "old" : "new bytes");
      EXPECT_FALSE(fs::exists(path + ".partial"));
    }
  }
  retry_for("0.02");
  write_file(path, "old");
  fault_plan = {0, for_ever};
  EXPECT_EQ(errno_of_writing(path), EIO);
  fault_plan = {.code = EDQUOT, .fails_close = true};
  EXPECT_EQ(errno_of_writing(path), EDQUOT);
  fault_plan = {};
  EXPECT_EQ(read_file(path), "old");
}

TEST_F(FileFaults, AnOverwrittenFileIsNoticedAndATouchedOneIsNot) {
  write_every_format();
  for (const char* name : {"rec/train.rec", "tar/train.tar", "cifar/data_batch_1.bin", "arrays"}) {
    const std::string path = folder_ / name;
    auto dataset = open_training(path);
    const auto modified = fs::last_write_time(path);
    fs::last_write_time(path, modified + std::chrono::hours(1));
    EXPECT_NO_THROW(check_files_unchanged());
    overwrite(path, fs::file_size(path) - 1, "Z");
    fs::last_write_time(path, modified);
    EXPECT_TRUE(mentions(error_from<InputError>(check_files_unchanged), {path, "overwritten"}));
    dataset.reset();
    EXPECT_NO_THROW(check_files_unchanged());
  }
}

TEST_F(FileFaults, FilesThatAreNoLongerReadMayChange) {
  write_every_format();
  const auto in_memory = open_training(folder_ / "idx");
  const auto unpacked = open_training(folder_ / "tar/val.tgz");
  const auto kept_open = open_training(folder_ / "tar/train.tar");
  write_file(folder_ / "idx/train-images-idx3-ubyte.gz", "other");
  write_file(folder_ / "tar/val.tgz", "other");
  fs::rename(write_file(folder_ / "new", shard(9)), folder_ / "tar/train.tar");
  EXPECT_NO_THROW(check_files_unchanged());
  EXPECT_EQ(shades_of(*kept_open), std::vector{5});
}

TEST_F(FileFaults, AShardThatIsOpenedForEachReadIsCheckedEachTime) {
  write_shards();
  std::this_thread::sleep_for(
      std::chrono::seconds(2));  // The times of newer files are not trusted.
  const auto dataset = open_training(folder_.path());
  fault_plan = {};
  check_files_unchanged();
  EXPECT_EQ(fault_plan.seen, 70);
  fs::rename(write_file(folder_ / "new", record(200)), shard_path(69));
  EXPECT_TRUE(mentions(error_from<InputError>([&] { sample_of(*dataset, 69); }),
                       {"69.rec", "overwritten"}));
  EXPECT_TRUE(mentions(error_from<InputError>(check_files_unchanged), {"69.rec"}));
}

}  // namespace
}  // namespace roundel::testing
