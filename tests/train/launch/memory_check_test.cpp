// The limits of a host, and the check that a run fits in its memory.
#include "train/launch/host_limits.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "support/fixtures.hpp"
#include "train/config/fixtures.hpp"

namespace roundel::testing {
namespace {

using namespace train;

TEST(MemoryCheck, CountsTheRanksOfTheNodeAndTheOptimizer) {
  const auto check = [](const std::string& line, int ranks, double gibibytes, bool on_gpu = false) {
    const Flags flags = parse("--data synthetic " + line);
    const TaskData task_data = open_task_data(flags);
    const Settings settings = resolve_settings(flags, task_data, ranks);
    const std::vector<HostLimit> limits{{"the cgroup allows", gibibytes * (1 << 30), 1, ranks}};
    check_memory(estimate_memory(settings, task_data, ranks, on_gpu), limits, settings, true);
  };
  const std::string large_batch = "--model resnet50 --batch-size 240";
  EXPECT_NO_THROW(check(large_batch, 1, 24));
  EXPECT_NO_THROW(check(large_batch, 4, 24, /*on_gpu=*/true));
  expect_error([&] { check(large_batch, 4, 24); }, "for 4 ranks here");
  const std::string large_model = "--model vgg16 --batch-size 1";
  EXPECT_NO_THROW(check(large_model, 4, 8.5));
  EXPECT_NO_THROW(check(large_model + " --optimizer adam --shard-optimizer", 4, 8.5));
  expect_error([&] { check(large_model + " --optimizer adam", 4, 8.5); },
               "the cgroup allows 8.5 GiB");
}

TEST(HostLimits, ComeFromEitherVersionOfCgroupsAndFromTheirParents) {
  using Files = std::map<std::string, std::string>;
  const Files version_2{{"proc/self/cgroup", "0::/job/step\n"},
                        {"sys/fs/cgroup/job/memory.max", "4096\n"},
                        {"sys/fs/cgroup/job/cpu.max", "max 100000\n"},
                        {"sys/fs/cgroup/job/step/memory.max", "max\n"},
                        {"sys/fs/cgroup/job/step/cpu.max", "150000 100000\n"}};
  // A container sees its own cgroup at the top, and not at the path that it is told.
  const Files version_1{{"proc/self/cgroup", "4:memory:/docker/a\n2:cpu,cpuacct:/job\n"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "75000\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "50000\n"}};
  for (const Files& files : {version_2, version_1}) {
    const TemporaryFolder root;
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
      write_file(root / name, text);
    }
    const HostLimits limits = read_host_limits(root / "");
    EXPECT_EQ(std::ranges::min(limits.memory, {}, &HostLimit::amount).amount, 4096);
    ASSERT_EQ(limits.cores.size(), 1U);
    EXPECT_EQ(limits.cores[0].amount, 1.5);
  }
}

}  // namespace
}  // namespace roundel::testing
