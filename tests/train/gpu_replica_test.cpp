// Watches what a replica asks of the GPU, on every rank of an mpirun over the double.
#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "data/loader/dataset.hpp"
#include "nn/backend/cuda_backend.hpp"
#include "support/fixtures.hpp"
#include "support/gpu_double/control.hpp"
#include "support/gpu_double/cudnn_cublas_common.hpp"
#include "support/mpi_world.hpp"
#include "support/text_checks.hpp"
#include "train/config/table/command_line.hpp"
#include "train/replica.hpp"

namespace roundel::testing {
namespace {

using namespace train;

class GpuReplica : public ::testing::Test {
 protected:
  static Options on_gpus() {
    Options options = options_for(Layout::one_node);
    options.device = DeviceChoice::cuda;
    return options;
  }

  /// Every batch size differs: 5 and 4 in full steps, 3 and 2 in the last, 1 in validation.
  Replica& start(const std::string& zero_stage = "0") {
    const auto data = [&](const char* name, int count) {
      std::vector<std::int64_t> labels(count);
      labels.back() = 2;
      return write_dataset(folder_ / name, {1, 14, 14}, labels);
    };
    const Flags flags =
        parse_command_line(
            "train", {"--data", data("training", 46), "--val-data", data("validation", 12),
                      "--global-batch", "18", "--accumulate", "2", "--clip-norm", "1", "--dropout",
                      "0.1", "--optimizer", "adam", "--zero", zero_stage})
            .flags;
    task_data = open_task_data(flags);
    settings_ = resolve_settings(flags, task_data, context.size());
    return replica_.emplace(context, *backend, settings_, task_data,
                            InitialValues{settings_.graph.initial_weights(0)});
  }

  Context context{MPI_COMM_WORLD, on_gpus()};
  std::unique_ptr<nn::Backend> backend = nn::make_cuda_backend({.gpu = context.gpu()});
  TaskData task_data;

 private:
  TemporaryFolder folder_;
  Settings settings_;
  std::optional<Replica> replica_;
};

TEST_F(GpuReplica, NoStepAllocatesChoosesAlgorithmsOrBlocksInsideCuda) {
  Replica& replica = start();
  const std::uint64_t searches = gpu_double::cudnn_searches();
  const gpu_double::Counters before = gpu_double::counters();
  for (int step = 0; step < 6; ++step) replica.step();
  EXPECT_EQ(replica.score().samples, 2 * 46);
  EXPECT_EQ(gpu_double::counters().host_waits, before.host_waits);
  EXPECT_EQ(replica.validate(*task_data.validation).samples, 12);
  EXPECT_EQ(gpu_double::counters().allocations, before.allocations);
  EXPECT_EQ(gpu_double::cudnn_searches(), searches);
  EXPECT_EQ(gpu_double::touched_gpus(), std::set{context.local_rank()});
}

TEST_F(GpuReplica, AStepIsQueuedWhileTheGpuStandsStill) {
  Replica& replica = start();
  const std::uint64_t kernels_before = gpu_double::counters().kernels;
  {
    const gpu_double::Pause pause;
    replica.step();
  }
  EXPECT_GT(gpu_double::counters().kernels, kernels_before);
  EXPECT_GT(replica.score().loss(), 0);
}

TEST_F(GpuReplica, AShardedStepAllocatesNothingAndDoesNotWaitForTheGpu) {
  Replica& replica = start("3");
  replica.step();  // The library keeps what it has once allocated for a collective.
  replica.score();
  const gpu_double::Counters before = gpu_double::counters();
  {
    const gpu_double::Pause pause;
    replica.step();
  }
  replica.step();
  EXPECT_EQ(replica.validate(*task_data.validation).samples, 12);
  EXPECT_EQ(gpu_double::counters().allocations, before.allocations);
}

TEST_F(GpuReplica, AFailedExchangeIsNeverReportedAsALoss) {
  Replica& replica = start();
  context.barrier();
  if (context.rank() == 1) gpu_double::fail_next_nccl_launch();
  const std::string error = error_from<CommunicationError>([&] {
    replica.step();
    replica.score();
  });
  EXPECT_TRUE(mentions(error, {"NCCL"}));
}

TEST_F(GpuReplica, ALongWaitCanBeEndedFromOutside) {
  const auto impatient = nn::make_cuda_backend(
      {.gpu = context.gpu(), .while_waiting = [] { throw std::runtime_error("enough"); }});
  const auto value = impatient->memory().allocate<float>(1);
  float read = 0;
  const gpu_double::Pause pause;
  EXPECT_EQ(
      error_from<std::runtime_error>([&] { impatient->memory().download(&read, value.span()); }),
      "enough");
}

TEST_F(GpuReplica, ATensorTooLargeToIndexIsRefused) {
  EXPECT_EQ(backend->tensors().bytes({1, 1024, 1024}, 2047), std::size_t{2047} << 22);
  EXPECT_TRUE(mentions(error_from<nn::OutOfGpuMemory>([&] {
                         return backend->tensors().bytes({1, 1024, 1024}, 2048);
                       }),
                       {"at most 2047 samples"}));
}

}  // namespace
}  // namespace roundel::testing
