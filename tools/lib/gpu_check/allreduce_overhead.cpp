// Times a small allreduce on the GPU from its call until its result is there: through Roundel, and
// as a bare ncclAllReduce. Rank 0 prints both medians as JSON.
#include <nccl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "roundel/roundel.hpp"
#include "runtime/check.hpp"

namespace {

using roundel::cuda::check;

constexpr std::size_t count = 256;
constexpr int warm_up_calls = 50;
constexpr int timed_calls = 500;

void check(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  throw roundel::Error(std::string(call) + " failed: " + ncclGetErrorString(status));
}

/// Its resources last as long as the process, which a failure ends without a wait for any peer.
class Comparison {
 public:
  explicit Comparison(roundel::Context& context) : context_(context) {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    check(cudaMalloc(&data_, count * sizeof(float)), "cudaMalloc");
  }

  double through_roundel() {
    return median_microseconds([&] { context_.allreduce(tensor(), roundel::Reduction::sum, "x"); });
  }

  /// The two communicators are never busy together, which NCCL would not allow.
  double through_nccl() {
    ncclUniqueId id{};
    if (context_.rank() == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    context_.broadcast(roundel::Tensor(id.internal, {sizeof id}), 0);
    ncclComm_t communicator = nullptr;
    check(ncclCommInitRank(&communicator, context_.size(), id, context_.rank()),
          "ncclCommInitRank");
    const double median = median_microseconds([&] {
      check(ncclAllReduce(data_, data_, count, ncclFloat, ncclSum, communicator, stream_),
            "ncclAllReduce");
      check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
    });
    check(ncclCommDestroy(communicator), "ncclCommDestroy");
    return median;
  }

 private:
  roundel::Tensor tensor() const {
    return roundel::Tensor(static_cast<float*>(data_), {count}).on_device(stream_);
  }

  template <class Call>
  double median_microseconds(Call call) {
    std::array<float, count> values{};
    values.fill(1);
    context_.copy(values, tensor());
    call();
    context_.copy(tensor(), values);
    if (std::count(values.begin(), values.end(), context_.size()) != count) {
      throw roundel::Error("the sum is wrong");
    }
    values.fill(0);  // Zeros stay finite however often they are summed.
    context_.copy(values, tensor());

    std::vector<double> times;
    for (int number = -warm_up_calls; number < timed_calls; ++number) {
      const auto start = std::chrono::steady_clock::now();
      call();
      const std::chrono::duration<double, std::micro> time =
          std::chrono::steady_clock::now() - start;
      if (number >= 0) times.push_back(time.count());
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

  roundel::Context& context_;
  cudaStream_t stream_ = nullptr;
  void* data_ = nullptr;
};

}  // namespace

int main() {
  try {
    roundel::Options options;
    options.device = roundel::DeviceChoice::cuda;
    options.gpu_path = roundel::GpuPath::nccl;
    // The trainer sets a handler too. Without one, each blocking call is handed to a helper thread.
    options.on_failure = [](const roundel::Failure& failure) {
      std::fprintf(stderr, "error: %s\n", failure.message.c_str());
      std::_Exit(1);
    };
    roundel::Context context(options);
    Comparison comparison(context);
    const double roundel_time = comparison.through_roundel();
    const double nccl_time = comparison.through_nccl();
    if (context.rank() == 0) {
      std::printf("{\"bytes\": %zu, \"roundel_us\": %.1f, \"nccl_us\": %.1f}\n",
                  count * sizeof(float), roundel_time, nccl_time);
    }
    context.close();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
