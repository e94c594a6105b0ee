// The cache of indexes, and how a job shares them. Threads stand in for the ranks of one node.
#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <thread>

#include "data/formats/tar.hpp"
#include "data/image_fixtures.hpp"
#include "data/index/index_session.hpp"
#include "data/index/use_record.hpp"
#include "data/text/dialogue_files.hpp"

namespace roundel::testing {
namespace {

using OpenSet = std::function<std::unique_ptr<data::Dataset>()>;

/// Adds up the numbers that follow `field` in a file of /proc, in the parts that mention `part`.
std::int64_t sum_in_proc(const std::string& path, const std::string& field,
                         const std::string& part = "") {
  std::ifstream file(path);
  std::int64_t sum = 0;
  bool counts = part.empty();
  for (std::string line; std::getline(file, line);) {
    const bool starts_part = line.find('-') < line.find(' ');
    if (starts_part) counts = line.find(part) != std::string::npos;
    if (counts && line.starts_with(field)) sum += std::stoll(line.substr(field.size()));
  }
  return sum;
}

struct StartCost {
  std::int64_t reads = 0;
  std::int64_t bytes = 0;
  std::int64_t memory = 0;  ///< This is the PSS of the indexes' pages, and the heap's growth.
  double cpu_seconds = 0;
};

class Indexes : public ::testing::Test {
 protected:
  Indexes() {
    set_variable("ROUNDEL_CACHE", cache_);
    set_variable("ROUNDEL_CACHE_GIB", "");
    set_variable("TMPDIR", folder_.path());
  }
  ~Indexes() override {
    for (const auto& [name, value] : variables_) {
      value.empty() ? ::unsetenv(name.c_str()) : ::setenv(name.c_str(), value.c_str(), 1);
    }
  }

  void set_variable(const char* name, const std::string& value) {
    const char* before = std::getenv(name);
    variables_.emplace(name, before != nullptr ? before : "");
    ::setenv(name, value.c_str(), 1);
  }

  /// Runs `work` on each rank, and returns each one's error. `warnings_` gets those of this job.
  std::vector<std::string> run_job(int ranks, const std::function<void(int rank)>& work) {
    warnings_.clear();
    std::barrier barrier(ranks);
    std::string sent;
    std::vector<char> votes(ranks);
    std::vector<std::string> errors(ranks);
    const auto run_rank = [&](int rank) {
      data::IndexPeers peers{rank == 0, rank == 0, ranks};
      peers.broadcast = [&](std::string bytes) {
        if (rank == 0) sent = bytes;
        barrier.arrive_and_wait();
        bytes = sent;
        barrier.arrive_and_wait();
        return bytes;
      };
      peers.any = [&](bool own) {
        votes[rank] = own ? 1 : 0;
        barrier.arrive_and_wait();
        const bool any = std::ranges::count(votes, 1) > 0;
        barrier.arrive_and_wait();
        return any;
      };
      try {
        data::IndexSession::run(peers, warn_, [&] { work(rank); });
      } catch (const std::runtime_error& error) {
        errors[rank] = error.what();
      }
    };
    std::vector<std::thread> threads(ranks);
    for (int rank = 0; rank < ranks; ++rank) threads[rank] = std::thread(run_rank, rank);
    for (std::thread& thread : threads) thread.join();
    return errors;
  }

  /// Returns all that a job learns from a path, and expects every rank to learn the same.
  std::string seen_by_job(int ranks, const std::string& path, const data::ReadOptions& how = {}) {
    std::vector<std::string> seen(ranks);
    const auto errors = run_job(ranks, [&](int rank) { seen[rank] = seen_in(path, how); });
    EXPECT_EQ(errors, std::vector<std::string>(ranks));
    EXPECT_TRUE(seen == std::vector(ranks, seen[0])) << path;
    return seen[0];
  }

  static std::string seen_in(const std::string& path, const data::ReadOptions& how = {}) {
    const data::Location location = data::locate(path, data::Split::training);
    std::string seen;
    std::unique_ptr<data::Dataset> set;
    if (location.holds_images()) {
      auto images = data::open_images(location, how);
      for (const std::string& note : images->catalogue.notes) seen += note;
      const data::Transform transform = data::suggest_transform(*images, 9);
      set = data::with_transform(std::move(images), transform);
    } else {
      set = data::open_arrays(location);
    }
    seen += bytes_of(set->labels()) + describe(set->extent());
    for (const std::string& name : set->class_names()) seen += name;
    for (int index = 0; index < set->size(); ++index) {
      seen += set->position(index) +
              error_from<data::CorruptSample>([&] { seen += sample_of(*set, index); });
    }
    return seen;
  }

  StartCost cost_of(int ranks, const OpenSet& open) {
    const auto so_far = [&] {
      const auto heap = ::mallinfo2();
      return StartCost{sum_in_proc("/proc/self/io", "syscr:"),
                       sum_in_proc("/proc/self/io", "rchar:"),
                       static_cast<std::int64_t>(heap.uordblks + heap.hblkhd),
                       static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
    };
    std::vector<std::unique_ptr<data::Dataset>> sets(ranks);
    const StartCost before = so_far();
    const auto errors = run_job(ranks, [&](int rank) { sets[rank] = open(); });
    const StartCost after = so_far();
    EXPECT_EQ(errors, std::vector<std::string>(ranks));
    for (const auto& set : sets) {
      // An epoch's worth of reads brings every page of the index into memory.
      for (std::int64_t index = 0; set && index < set->size(); index += 50) {
        EXPECT_GE(set->shared_labels()[index], 0);
        EXPECT_FALSE(set->position(index).empty());
        if (!set->is_costly_to_read()) sample_of(*set, index);
      }
    }
    return {after.reads - before.reads, after.bytes - before.bytes,
            after.memory - before.memory + 1024 * sum_in_proc("/proc/self/smaps", "Pss:", cache_),
            after.cpu_seconds - before.cpu_seconds};
  }

  /// `write` makes a data set of so many units. Each measured start has an empty cache, but the
  /// last.
  void check_growth(const char* format, const std::function<OpenSet(int units)>& write) {
    const auto cold = [&](int ranks, const OpenSet& open) {
      std::filesystem::remove_all(cache_);
      return cost_of(ranks, open);
    };
    const StartCost small = cold(1, write(1));
    const OpenSet large = write(10);
    const StartCost one = cold(1, large);
    const StartCost eight = cold(8, large);
    const StartCost again = cost_of(8, large);
    const StartCost again_alone = cost_of(1, large);
    for (const auto& [name, cost] : {std::pair("a tenth", small), std::pair("1 rank", one),
                                     std::pair("8 ranks", eight), std::pair("again", again)}) {
      fmt::print("{}, {}: {} reads, {} bytes, {} bytes held, {:.3f} s of CPU\n", format, name,
                 cost.reads, cost.bytes, cost.memory, cost.cpu_seconds);
    }
    // Buffers of the libraries, and the rounding to pages, do not grow with the data.
    constexpr std::int64_t fixed_bytes = 64 << 10;
    EXPECT_LE(one.bytes, 10 * (small.bytes + fixed_bytes));
    EXPECT_LE(one.memory, 10 * (small.memory + fixed_bytes));
    EXPECT_LE(one.reads, 200 + one.bytes / (256 << 10));
    EXPECT_LE(eight.bytes, one.bytes * 6 / 5);
    EXPECT_LE(eight.memory, one.memory * 6 / 5);
    EXPECT_LE(again.bytes, again_alone.bytes * 6 / 5);
    EXPECT_EQ(warnings_, "");
  }

  /// Gets the index of a file, which holds the file's contents.
  data::Index index_of(const std::string& source) {
    return data::open_index({source, {source}, "copy"}, [&](data::IndexWriter& writer) {
      ++builds_;
      writer.append(data::read_text(source, 1 << 20));
    });
  }
  std::string start_with(const std::string& source) {
    std::string text;
    EXPECT_EQ(run_job(1, [&](int) { text = index_of(source).text("payload"); })[0], "");
    return text;
  }

  static void set_last_use(const std::string& index, int days_ago) {
    std::filesystem::last_write_time(
        data::UseRecord(index).path(),
        std::filesystem::file_time_type::clock::now() - std::chrono::days(days_ago));
  }

  /// Leaves out the records of use.
  static std::vector<std::string> files_in(const std::string& folder) {
    std::vector<std::string> paths;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().extension() != ".use") paths.push_back(entry.path());
    }
    std::ranges::sort(paths);
    return paths;
  }

  static std::string tar_sample(int key, int label) {
    static const std::string image = shade_png(3);
    return tar_member(fmt::format("{:07}.cls", key), std::to_string(label)) +
           tar_member(fmt::format("{:07}.png", key), image);
  }

  TemporaryFolder folder_;
  std::string cache_ = folder_ / "cache";
  std::map<std::string, std::string> variables_;
  std::atomic<int> builds_ = 0;
  std::mutex mutex_;
  std::string warnings_;
  data::IndexSession::Warn warn_ = [this](const std::string& message) {
    const std::lock_guard lock(mutex_);
    warnings_ += message + '\n';
  };
};

TEST_F(Indexes, EveryFormatIsTheSameFromTheCacheAndOnEveryRank) {
  const std::string record = record_part(image_payload(1, shade_png(1)));
  write_file(folder_ / "tree/ant/1.png", shade_png(1));
  write_file(folder_ / "tree/ant/notes.doc", "");
  write_file(folder_ / "tree/bee/deep/2.png", shade_png(2));
  std::filesystem::create_symlink("nowhere", folder_ / "tree/bee/3.png");
  write_file(folder_ / "plain/a.rec", record + record_part(image_payload(0, "no image")));
  write_file(folder_ / "listed/a.rec",
             record + record_part(image_payload(0, shade_png(2))) + record);
  write_file(folder_ / "listed/a.idx", fmt::format("0\t{}\n1\t0\n", record.size()));
  write_file(folder_ / "tar/a.tar", tar_sample(0, 1) + tar_member("b.cls", "0") + tar_end);
  write_file(folder_ / "tar/b.tgz", gzipped(tar_sample(1, 0) + tar_end));
  write_file(folder_ / "tar/classes.txt", "ant\nbee\n");
  write_file(folder_ / "cifar/train.bin", std::string(3074, 1));
  write_file(folder_ / "idx/train-images-idx3-ubyte.gz", gzipped(idx_bytes({2, 1, 2}, "abcd")));
  write_file(folder_ / "idx/train-labels-idx1-ubyte", idx_bytes({2}, "\x01\xFF"));
  write_dataset(folder_ / "arrays", {2}, {0, 1});
  for (const char* name : {"tree", "plain", "listed", "tar", "cifar", "idx", "arrays"}) {
    const std::string expected = seen_in(folder_ / name);
    EXPECT_TRUE(seen_by_job(3, folder_ / name) == expected) << name;
    const auto inode = [&] { return data::file_status(files_in(cache_).at(0)).value().st_ino; };
    const ino_t first = inode();
    EXPECT_TRUE(seen_by_job(3, folder_ / name) == expected) << name;
    EXPECT_EQ(inode(), first) << name;
    EXPECT_EQ(files_in(cache_).size(), 1) << name;
    EXPECT_EQ(warnings_, "");
    std::filesystem::remove_all(cache_);
  }
}

TEST_F(Indexes, AChangeToAnyFileThatShapedAnIndexRebuildsIt) {
  const std::string record = record_part(image_payload(1, shade_png(1)));
  const std::string tree = folder_ / "tree";
  const std::string records = write_file(folder_ / "rec/a.rec", record + record);
  write_file(folder_ / "tree/ant/deep/1.png", shade_png(1));
  write_file(folder_ / "target.png", shade_png(2));
  std::filesystem::create_symlink(folder_ / "target.png", folder_ / "tree/ant/2.png");
  const auto check = [&](const std::string& path, const std::string& changed, const auto& change) {
    const std::string before = seen_by_job(1, path);
    change();
    const std::string after = seen_by_job(2, path);
    EXPECT_TRUE(after == seen_in(path) && after != before) << changed;
    EXPECT_TRUE(mentions(warnings_, {changed, "indexed again"}));
    EXPECT_EQ(occurrences(warnings_, "\n"), 1) << warnings_;
  };
  check(tree, "deep", [&] { write_file(folder_ / "tree/ant/deep/3.png", shade_png(3)); });
  check(tree, "tree", [&] { write_file(folder_ / "tree/bee/4.png", shade_png(4)); });
  check(tree, "2.png", [&] { std::filesystem::remove(folder_ / "target.png"); });
  check(records, "classes.txt", [&] { write_file(folder_ / "rec/classes.txt", "ant\nbee\n"); });
  check(records, "classes.txt", [&] { write_file(folder_ / "rec/classes.txt", "ant\nb\xE9z\n"); });
  check(records, "a.idx", [&] { write_file(folder_ / "rec/a.idx", "0\t0\n"); });
  check(records, "a.rec", [&] {
    const auto modified = std::filesystem::last_write_time(records);
    write_file(records, record_part(image_payload(0, shade_png(1))) + record);
    std::filesystem::last_write_time(records, modified);
  });
  EXPECT_EQ(files_in(cache_).size(), 2);
  EXPECT_TRUE(mentions(seen_by_job(1, records, {.encoding = "cp1251"}), {"bйz"}));
}

TEST_F(Indexes, ACsvFileIsCheckedAgainstItsImages) {
  write_file(folder_ / "set/images/1.png", shade_png(1));
  write_file(folder_ / "set/images/2.png", shade_png(2));
  const std::string table = write_file(folder_ / "set/labels.csv", "1.png,ant\n2.png,bee\n");
  EXPECT_TRUE(seen_by_job(2, table) == seen_in(table));
  EXPECT_TRUE(seen_by_job(2, table) == seen_in(table));
  EXPECT_EQ(warnings_, "");
  std::filesystem::remove(folder_ / "set/images/2.png");
  EXPECT_TRUE(mentions(run_job(1, [&](int) { seen_in(table); })[0], {"2.png", "missing image"}));
}

TEST_F(Indexes, ADamagedIndexIsRebuilt) {
  const std::string source = write_file(folder_ / "source", "abc");
  start_with(source);
  const std::string path = files_in(cache_).at(0);
  const std::string sound = read_file(path);
  std::vector<std::string> damaged{"", sound.substr(0, sound.size() - 1), sound + sound};
  for (std::size_t back = 0; back < sound.size(); back += back < 16 ? 1 : 23) {
    damaged.push_back(sound);
    ++damaged.back()[sound.size() - 1 - back];
  }
  for (const std::string& bytes : damaged) {
    write_file(path, bytes);
    EXPECT_EQ(start_with(source), "abc");
    EXPECT_TRUE(mentions(warnings_, {path, "damaged", "indexed again"}));
    EXPECT_TRUE(read_file(path) == sound);
  }
}

TEST_F(Indexes, OfJobsThatStartAtOnceOneBuilds) {
  const std::string source = write_file(folder_ / "source", "abc");
  const auto start = [&] {
    const data::IndexSession session(warn_);
    const data::Index index = data::open_index({source, {source}, ""}, [&](auto& writer) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      writer.add_value("build", ++builds_);
    });
    EXPECT_EQ(index.value<int>("build"), 1);
  };
  for (std::jthread& job : std::vector<std::jthread>(4)) job = std::jthread(start);
  EXPECT_EQ(files_in(cache_).size(), 1);
}

TEST_F(Indexes, RanksWithOtherFilesOrWithErrorsHangNobody) {
  const std::string first = write_file(folder_ / "first", "1");
  const std::string second = write_file(folder_ / "second", "2");
  auto errors = run_job(5, [&](int rank) {
    if (rank == 1) throw data::InputError("rank 1", "gives up");
    const std::string source = rank < 3 ? first : second;
    EXPECT_EQ(index_of(source).text("payload"), rank < 3 ? "1" : "2");
    const auto own = [&] { return std::vector{std::to_string(rank)}; };
    EXPECT_EQ(data::share_from_samples(source, "", own)[0], std::to_string(rank < 3 ? 0 : rank));
    if (rank == 4) index_of(first);
  });
  EXPECT_EQ(errors, (std::vector<std::string>{"", "rank 1: gives up", "", "", ""}));
  EXPECT_EQ(builds_, 2);

  errors = run_job(3, [&](int) { index_of(folder_ / "absent"); });
  EXPECT_TRUE(mentions(errors[0], {"absent", "No such file"}));
  EXPECT_TRUE(mentions(errors[2], {"rank 0 could not"}));
  EXPECT_EQ(builds_, 3);
  EXPECT_EQ(files_in(cache_).size(), 2);
}

TEST_F(Indexes, WithoutACacheTheJobGoesOnAndSaysSo) {
  const std::string source = write_file(folder_ / "source", "abc");
  const auto work = [&](int) { EXPECT_EQ(index_of(source).text("payload"), "abc"); };
  const std::string own_folder = folder_ / fmt::format("roundel-{}", ::geteuid());
  set_variable("ROUNDEL_CACHE", source + "/cache");
  for (int start = 0; start < 2; ++start) {
    run_job(3, work);
    EXPECT_TRUE(mentions(warnings_, {"is in " + own_folder, "Not a directory", "ROUNDEL_CACHE"}));
  }
  set_variable("ROUNDEL_CACHE", cache_);
  run_job(3, work);
  EXPECT_EQ(warnings_, "");
  EXPECT_EQ(files_in(cache_).size(), 1);
  EXPECT_EQ(builds_, 1);
  set_variable("ROUNDEL_CACHE", source + "/cache");
  std::filesystem::permissions(own_folder, std::filesystem::perms::all);
  EXPECT_EQ(run_job(3, work), std::vector<std::string>(3));
  EXPECT_TRUE(mentions(warnings_, {"in memory", "Not a directory", "only you", "each rank"}));
  EXPECT_EQ(builds_, 2);
}

TEST_F(Indexes, OldIndexesAreRemovedUnlessTheyAreInUse) {
  using std::filesystem::file_time_type;
  const data::IndexSession session(warn_);
  const auto add = [&](const char* name, int days_ago) {
    data::Index index = index_of(write_file(folder_ / name, std::string(100'000, 'x')));
    set_last_use(index.file()->path(), days_ago);
    return index;
  };
  const auto path_of = [](const data::Index& index) { return index.file()->path(); };
  const std::string foreign = write_file(cache_ + "/mine.index", "");
  const std::string partial =
      write_file(cache_ + "/0123456789abcdef-0123456789abcdef-1.partial", "");
  for (const std::string& path : {foreign, partial}) {
    std::filesystem::last_write_time(path, file_time_type::clock::now() - std::chrono::days(99));
  }
  const data::Index in_use = add("a", 40);
  const std::string idle = path_of(add("b", 40));
  const std::string older = path_of(add("c", 2));
  const std::string newer = path_of(add("d", 1));
  EXPECT_FALSE(data::path_exists(idle) || data::path_exists(partial));
  EXPECT_TRUE(data::path_exists(older));

  set_variable("ROUNDEL_CACHE_GIB", "0.00015");
  start_with(write_file(folder_ / "e", ""));
  EXPECT_FALSE(data::path_exists(older));
  EXPECT_TRUE(data::path_exists(newer) && data::path_exists(path_of(in_use)));
  EXPECT_TRUE(data::path_exists(foreign));
  set_variable("ROUNDEL_CACHE_GIB", "lots");
  EXPECT_TRUE(mentions(run_job(2, [](int) {})[0], {"ROUNDEL_CACHE_GIB", "\"lots\""}));
}

// No lock is held between these starts, which is how a host sees another's if locks are local.
TEST_F(Indexes, WhatAnotherHostMadeOrUsedStaysUntilItIsIdle) {
  const std::string source = write_file(folder_ / "source", std::string(100'000, 'x'));
  const auto start_on = [&](const char* host) {
    set_variable("ROUNDEL_HOST_NAME", host);
    std::string path;
    run_job(1, [&](int) { path = index_of(source).file()->path(); });
    return path;
  };
  set_variable("ROUNDEL_CACHE_GIB", "0.00015");
  const std::string first = start_on("a");
  const std::string partial =
      write_file(first.substr(0, first.rfind('.')) + '-' + data::host_tag() + "-1.partial", "");
  write_file(first, "damaged");
  start_on("b");
  EXPECT_TRUE(data::path_exists(partial));
  EXPECT_EQ(files_in(cache_).size(), 3);  // The index that was replaced keeps a name.

  write_file(source, std::string(100'000, 'y'));
  const std::string second = start_on("c");
  EXPECT_EQ(warnings_, "");
  EXPECT_TRUE(data::path_exists(first));

  EXPECT_EQ(start_on("d"), second);
  set_last_use(first, 8);
  write_file(source, std::string(100'000, 'z'));
  start_on("c");
  EXPECT_TRUE(mentions(warnings_, {"other sizes or times"}));
  EXPECT_TRUE(data::path_exists(second));
  EXPECT_FALSE(data::path_exists(first) || data::path_exists(data::UseRecord(first).path()));
}

TEST_F(Indexes, OnlyACacheThatTheUserNamesIsOpenToOthers) {
  const std::string source = write_file(folder_ / "source", "abc");
  const mode_t mask = ::umask(022);
  start_with(source);
  set_variable("ROUNDEL_CACHE", "");
  set_variable("XDG_CACHE_HOME", folder_ / "home/cache");
  start_with(source);
  ::umask(mask);
  const auto mode_of = [](const std::string& path) {
    return data::file_status(path).value().st_mode & 0777;
  };
  const std::string own = folder_ / "home/cache/roundel";
  EXPECT_EQ(mode_of(cache_), 0755);
  EXPECT_EQ(mode_of(files_in(cache_).at(0)), 0644);
  EXPECT_EQ(mode_of(own), 0700);
  EXPECT_EQ(mode_of(files_in(own).at(0)), 0600);
}

TEST_F(Indexes, AnIndexOverTheLimitGoesElsewhereAndIsNotCopiedBack) {
  const std::string source = write_file(folder_ / "source", "");
  set_variable("ROUNDEL_CACHE_GIB", "0.002");
  const auto build = [&](data::IndexWriter& writer) {
    for (int block = 0; block < 3; ++block) writer.append(std::string(1 << 20, 'x'));
  };
  const auto work = [&](int) { data::open_index({source, {source}, ""}, build); };
  for (const char* cause : {"room for only 2 MiB)", "room for only 2 MiB of 3)"}) {
    EXPECT_EQ(run_job(1, work)[0], "");
    EXPECT_TRUE(mentions(warnings_, {"and not in " + cache_, cause, "ROUNDEL_CACHE_GIB"}));
    EXPECT_TRUE(files_in(cache_).empty());
  }
}

TEST_F(Indexes, RanksThatWaitDoNotRepeatAFailedPass) {
  const std::string source = write_file(folder_ / "source", std::string(200'000, 'x'));
  // This stands for the first rank's pass, which lasts until the others wait for its lock.
  const auto await_others = [&] {
    const auto is_lock = [](const std::filesystem::directory_entry& descriptor) {
      std::error_code ignored;
      return std::filesystem::read_symlink(descriptor, ignored).extension() == ".lock";
    };
    while (std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"), is_lock) <
           3) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  };
  const auto run_with = [&](const data::BuildIndex& build) {
    builds_ = 0;
    return run_job(4, [&](int rank) {
      if (rank == 0) return;
      data::open_index({source, {source}, ""}, [&](data::IndexWriter& writer) {
        if (++builds_ == 1) await_others();
        build(writer);
      });
    });
  };
  const auto errors = run_with([](auto&) { throw data::InputError("7.tar", "is bad"); });
  for (int rank = 1; rank < 4; ++rank) EXPECT_TRUE(mentions(errors[rank], {"7.tar: is bad"}));
  EXPECT_EQ(builds_, 1);

  set_variable("ROUNDEL_CACHE_GIB", "0");
  EXPECT_EQ(run_with([](auto& writer) { writer.append("abc"); }), std::vector<std::string>(4));
  EXPECT_EQ(builds_, 2);  // One finds the cache too small, and one fills the temporary folder.
}

TEST_F(Indexes, ALinkToAnotherFileOfTheSameSizeAndTimesIsAChange) {
  std::filesystem::create_hard_link(write_file(folder_ / "a", "abc"), folder_ / "b");
  for (const char* target : {"a", "b"}) {
    std::filesystem::remove(folder_ / "link");
    std::filesystem::create_symlink(target, folder_ / "link");
    start_with(folder_ / "link");
  }
  EXPECT_EQ(builds_, 2);
}

TEST_F(Indexes, AStaleHandleRecoversAfterTheIndexIsUsedAgain) {
  const std::string source = write_file(folder_ / "source", "abc");
  start_with(source);
  std::filesystem::last_write_time(
      files_in(cache_).at(0),
      std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  const data::IndexSession session(warn_);
  const data::Index index = index_of(source);
  start_with(source);
  // Like a stale handle, one that is open only for writing fails every read.
  const data::Descriptor dead(::open("/dev/null", O_WRONLY | O_CLOEXEC));
  ::dup2(dead.number(), index.file()->descriptor());
  EXPECT_EQ(index.text("payload"), "abc");
}

TEST_F(Indexes, TarCostsGrowWithTheDataAndNotWithTheRanks) {
  check_growth("tar", [&](int units) -> OpenSet {
    std::string shard;
    for (int key = 0; key < 1000 * units; ++key) shard += tar_sample(key, key % 10);
    const std::string path = write_file(folder_ / "a.tar", shard + tar_end);
    return [path] { return open_training(path); };
  });
}

TEST_F(Indexes, RecordIoCostsGrowWithTheDataAndNotWithTheRanks) {
  const std::string record = record_part(image_payload(1, shade_png(1)));
  check_growth("RecordIO", [&](int units) -> OpenSet {
    std::string records;
    std::string listed;
    const int count = 2000 * units;
    for (int key = 0; key < count; ++key) {
      records += record;
      listed += fmt::format("{}\t{}\n", key, key * 7919 % count * record.size());
    }
    write_file(folder_ / "a.idx", listed);
    return [path = write_file(folder_ / "a.rec", records)] { return open_training(path); };
  });
}

TEST_F(Indexes, IdxCostsGrowWithTheDataAndNotWithTheRanks) {
  check_growth("IDX", [&](int units) -> OpenSet {
    const std::uint32_t count = 2000 * units;
    write_file(folder_ / "idx/train-images-idx3-ubyte",
               idx_bytes({count, 8, 8}, std::string(count * 64, 'x')));
    write_file(folder_ / "idx/train-labels-idx1-ubyte", idx_bytes({count}, std::string(count, 1)));
    return [path = folder_ / "idx"] { return open_training(path); };
  });
}

TEST_F(Indexes, DialogueCostsGrowWithTheDataAndNotWithTheRanks) {
  check_growth("dialogues", [&](int units) -> OpenSet {
    std::string text;
    for (int row = 0; row < 1000 * units; ++row) text += fmt::format("is it w{}?\tno\n", row % 50);
    return [path = write_file(folder_ / "a.tsv", text)] {
      data::DialogueFiles files(path, std::nullopt, 1'000'000, {});
      return files.open_sets(files.make_vocabulary(100), 100, 10).training;
    };
  });
}

TEST_F(Indexes, LargeImagesArePassedOver) {
  std::string shard;
  for (int key = 0; key < 40; ++key) {
    shard += tar_member(fmt::format("{}.cls", key), "1") +
             tar_member(fmt::format("{}.png", key), std::string(300'000, 'x'));
  }
  const data::InputFile file(write_file(folder_ / "a.tar", shard + tar_end));
  const std::int64_t before = sum_in_proc("/proc/self/io", "rchar:");
  data::TarReader tar(file);
  int members = 0;
  while (tar.next()) ++members;
  EXPECT_EQ(members, 80);
  EXPECT_LT(sum_in_proc("/proc/self/io", "rchar:") - before, std::ssize(shard) / 5);
}

}  // namespace
}  // namespace roundel::testing
