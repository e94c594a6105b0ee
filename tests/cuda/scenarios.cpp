// A small GPU trainer for tests of whole jobs, which set its system with variables:
//   ROUNDEL_TEST_PAIRS          two ranks to a made-up node
//   ROUNDEL_TEST_BIND           each rank sees one GPU, as under srun --gpus-per-task
//   ROUNDEL_TEST_AUTO_DEVICE    the host will do if there is no GPU
// Usage: gpu_scenarios NAME. Each rank prints "rank R: done ...", or its error.
#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <set>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "roundel/roundel.hpp"
#include "runtime/gpu.hpp"
#include "support/gpu_double/control.hpp"

namespace {

using namespace roundel;

void require(bool condition, const char* failure) {
  if (!condition) throw std::runtime_error(failure);
}

Gradients declare(Context& context) {
  GradientOptions options(Reduction::sum);
  options.memory = context.gpu() < 0 ? Memory::host : Memory::device;
  return {context, {{"w", {5}}}, options};
}

/// Waits for the GPU only through the library, unless `on_stream`.
void train(Context& context, Gradients& gradients, bool on_stream) {
  const Tensor gradient = gradients.tensor("w");
  for (int step = 1; step <= 8; ++step) {
    std::array<float, 5> values{};
    values.fill(static_cast<float>(step));
    context.copy(values, gradient);
    gradients.ready("w");
    if (on_stream) {
      gradients.wait(nullptr);
      require(cudaStreamSynchronize(nullptr) == cudaSuccess, "the stream failed");
      context.barrier();  // A failure after wait(stream) comes out of the next call.
    } else {
      gradients.wait();
    }
    context.copy(gradient, values);
    require(values[4] == static_cast<float>(step * context.size()), "wrong sum");
  }
}

/// Drops results while their operations are still on the GPU.
void gather_ahead_of_the_gpu(Context& context) {
  const Gradients gradients = declare(context);
  {
    std::array<Rows, 8> results;
    const gpu_double::Pause pause;
    for (Rows& rows : results) {
      rows = context.allgather_async(gradients.tensor("w")).get(nullptr);
    }
  }
  context.close();
}

/// Sums values that three ranks round differently in each order, several times over.
bool sums_repeat(Context& context) {
  const Gradients gradients = declare(context);
  std::set<float> sums;
  for (int turn = 0; turn < 3; ++turn) {
    std::array<float, 5> values{std::array{1e8F, 1.0F, -1e8F}.at(context.rank())};
    context.copy(values, gradients.tensor("w"));
    context.allreduce(gradients.tensor("w"), Reduction::sum);
    context.copy(gradients.tensor("w"), values);
    sums.insert(values[0]);
  }
  return sums.size() == 1;
}

/// Drops a large result, and rests until it is stale. Then it goes on with steps that need no new
/// memory until the library has freed that result.
void rest_and_work_until_the_cache_shrinks(Context& context) {
  using gpu_double::counters;
  Gradients gradients = declare(context);
  GradientOptions on_device;
  on_device.memory = Memory::device;
  const Gradients large(context, {{"large", {100'000}}}, on_device);
  const bool driver_is_old = std::getenv("ROUNDEL_TEST_GPU_CONTEXT_EVENTS") != nullptr;
  context.allgather(large.tensor("large"));
  context.barrier();
  const gpu_double::Counters before = counters();
  std::this_thread::sleep_for(std::chrono::seconds(7));
  context.barrier();
  require(counters().context_events == before.context_events, "a graph capture was spoiled");
  require(counters().host_waits == before.host_waits, "an idle context waited for the GPU");
  {
    const gpu_double::Pause pause;  // A step that waited for the GPU would hang.
    for (int step = 0; step < 200; ++step) {
      gradients.ready("w");
      gradients.wait(nullptr);
    }
  }
  for (int turn = 0; counters().device_bytes >= before.device_bytes; ++turn) {
    require(turn < 10'000, "the cache was kept");
    gradients.ready("w");
    gradients.wait();
    if (driver_is_old) context.allgather(gradients.tensor("w"));
  }
}

/// Gives up a second device object on the context's GPU, as a process set that is stuck does.
void work_beside_an_abandoned_device(Context& context) {
  using gpu_double::counters;
  const Gradients gradients = declare(context);
  const std::unique_ptr<Device> lost = open_gpu(context.gpu());
  Allocation in_use = lost->allocate(4096);
  const std::byte* address = in_use.get();
  lost->abandon();
  in_use.reset();
  const std::unique_ptr<Device> sound = open_gpu(context.gpu());
  require(sound->allocate(4096).get() != address, "an abandoned device's memory was reused");
  {
    const gpu_double::Pause pause;
    lost->record_event(lost->stream());
    address = sound->allocate(1 << 16).get();
    require(sound->allocate(1 << 16).get() != address, "a stream waits for the abandoned one");
  }
  gpu_double::finish(static_cast<cudaStream_t>(lost->stream()));

  context.allgather(gradients.tensor("w"));
  const gpu_double::Counters before = counters();
  for (int step = 0; step < 3; ++step) context.allgather(gradients.tensor("w"));
  require(counters().allocations == before.allocations, "each step allocates");
}

/// Another thread may still be inside getenv, in the array that held the library's NCCL_ALGO.
void require_environment_to_stay_readable() {
  for (char** entry = gpu_double::environment_read_by_nccl(); *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("NCCL_ALGO=")) return;
  }
  throw std::runtime_error("the environment was changed in place");
}

/// Does everything on threads that never select a GPU, the destruction of each object too.
void use_fresh_threads(std::optional<Context>& context) {
  const auto on_a_fresh_thread = [](const auto& action) { std::thread(action).join(); };
  std::optional<Gradients> gradients;
  Future<Rows> future;
  Rows rows;
  std::array<float, 5> values{};
  on_a_fresh_thread([&] { gradients = declare(*context); });
  on_a_fresh_thread([&] { gradients->zero(); });
  on_a_fresh_thread([&] { gradients->ready("w"); });
  on_a_fresh_thread([&] { gradients->wait(nullptr); });
  on_a_fresh_thread([&] { train(*context, *gradients, false); });
  on_a_fresh_thread([&] { future = context->allgather_async(gradients->tensor("w")); });
  on_a_fresh_thread([&] { future.done(); });
  on_a_fresh_thread([&] { future.wait(nullptr); });
  on_a_fresh_thread([&] { rows = future.get(); });
  on_a_fresh_thread([&] { context->copy(gradients->tensor("w"), values); });
  on_a_fresh_thread([&] { context->join(); });
  on_a_fresh_thread([&] { context->subset({0, 1}); });
  on_a_fresh_thread([&] { context.reset(); });
  on_a_fresh_thread([&] { gradients.reset(); });
  on_a_fresh_thread([&] { future = {}; });
  on_a_fresh_thread([&] { rows = {}; });
}

/// Without heartbeats, no rank passes the notice on before rank 3 has looked for it.
void abort_while_the_neighbours_are_away(Context& context) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (context.rank() == 0) context.abort("the disk is on fire");
  MPI_Barrier(MPI_COMM_WORLD);
  if (context.rank() == 3) {
    try {
      context.check();
    } catch (const CommunicationError&) {
      std::printf("rank 3 was told in time\n");
    }
  }
  MPI_Barrier(MPI_COMM_WORLD);
  context.barrier();
}

std::string run(const std::string& name) {
  Options options;
  const bool automatic = std::getenv("ROUNDEL_TEST_AUTO_DEVICE") != nullptr;
  options.device = automatic ? DeviceChoice::automatic : DeviceChoice::cuda;
  options.fusion_threshold = 1 << 20;
  options.nondeterministic = name == "sums_in_any_order";
  if (name == "train_until_told") {
    options.on_failure = [](const Failure&) { std::_Exit(4); };
  }
  std::optional<Context> context(std::in_place, MPI_COMM_WORLD, options);
  const std::array paths{"no path", "nccl alone", "nccl and mpi", "mpi alone"};
  std::string summary = "done on device " + std::to_string(context->gpu()) + " by " +
                        paths.at(static_cast<std::size_t>(context->gpu_path()));
  if (name == "threads") {
    use_fresh_threads(context);
  } else if (name == "oversized") {
    GradientOptions on_device;
    on_device.memory = Memory::device;
    const Gradients gradients(*context, {{"w", {100'000'000}}}, on_device);
  } else if (name.starts_with("sums")) {
    summary += sums_repeat(*context) ? "; sums repeat" : "; sums vary";
    const char* algorithms = std::getenv("NCCL_ALGO");
    summary += std::string("; NCCL_ALGO is ") + (algorithms != nullptr ? algorithms : "unset");
  } else if (name == "idle") {
    rest_and_work_until_the_cache_shrinks(*context);
  } else if (name == "abandoned") {
    work_beside_an_abandoned_device(*context);
  } else if (name == "environment") {
    require_environment_to_stay_readable();
  } else if (name == "stuck_check") {
    gpu_double::hang_next_nccl_poll();
    context->check();
  } else if (name == "aborts") {
    abort_while_the_neighbours_are_away(*context);
  } else if (name == "gathers") {
    gather_ahead_of_the_gpu(*context);
  } else {
    require(name.starts_with("train"), "there is no such scenario");
    Gradients gradients = declare(*context);
    train(*context, gradients, name == "train_on_stream");
    context->close();
  }
  return summary;
}

}  // namespace

int main(int, char** argv) {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (std::getenv("ROUNDEL_TEST_PAIRS") != nullptr) {
    setenv("ROUNDEL_HOST_NAME", ("node" + std::to_string(std::atoi(rank) / 2)).c_str(), 1);
  }
  if (std::getenv("ROUNDEL_TEST_BIND") != nullptr) setenv("CUDA_VISIBLE_DEVICES", rank, 1);
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  try {
    std::printf("rank %s: %s\n", rank, run(argv[1]).c_str());
  } catch (const std::exception& error) {
    std::printf("rank %s: failed: %s\n", rank, error.what());
    std::fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);  // The launcher ends the others as soon as one exits.
    std::_Exit(1);
  }
  MPI_Finalize();
}
