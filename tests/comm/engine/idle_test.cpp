// A rank with nothing to do must leave its core alone. Time on a busy machine says little, so these
// count instead: a wake-up costs about 10 microseconds, and a poll of MPI about one.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <atomic>
#include <thread>

#include "support/mpi_world.hpp"

namespace {

std::atomic<std::int64_t> polls{0};

}  // namespace

int MPI_Testall(int count, MPI_Request* array_of_requests, int* flag,
                MPI_Status* array_of_statuses) {
  ++polls;
  return PMPI_Testall(count, array_of_requests, flag, array_of_statuses);
}

int MPI_Iprobe(int source, int tag, MPI_Comm comm, int* flag, MPI_Status* status) {
  ++polls;
  return PMPI_Iprobe(source, tag, comm, flag, status);
}

namespace roundel::testing {
namespace {

using namespace std::chrono_literals;

/// Totals of the whole process.
struct Activity {
  explicit Activity(const Context& context)
      : rounds(static_cast<std::int64_t>(context.statistics().rounds)) {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    sleeps = usage.ru_nvcsw;
  }

  std::int64_t rounds;
  std::int64_t mpi_polls = polls;
  std::int64_t sleeps;
};

class Idle : public ::testing::TestWithParam<Layout> {
 protected:
  Idle() { context.barrier(); }

  Context context{MPI_COMM_WORLD, options_for(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(Layouts, Idle, ::testing::Values(Layout::one_node, Layout::last_alone),
                         [](const auto& layout) { return name_of(layout.param); });

TEST_P(Idle, AnIdleRankSleeps) {
  const Activity before(context);
  std::this_thread::sleep_for(1s);
  const Activity after(context);
  EXPECT_LT(after.rounds - before.rounds, 100);
  EXPECT_LT(after.sleeps - before.sleeps, 2000);
  EXPECT_LT(after.mpi_polls - before.mpi_polls, 20'000);
}

TEST_P(Idle, ARankThatWaitsForALatePeerSleeps) {
  const Activity before(context);
  if (context.rank() == 1) std::this_thread::sleep_for(1s);
  context.barrier();
  const Activity after(context);
  if (context.rank() == 1) return;
  EXPECT_LT(after.rounds - before.rounds, 1000);
  EXPECT_GT(after.sleeps - before.sleeps, 5) << "it spins";
  EXPECT_LT(after.sleeps - before.sleeps, 5000);
  EXPECT_LT(after.mpi_polls - before.mpi_polls, 200'000);  // Each brief spin is some 10,000.
}

}  // namespace
}  // namespace roundel::testing
