#include <launch.cuh>

#include "check.hpp"
#include "element_kernels.hpp"

namespace roundel::cuda {
namespace {

/// Passed by value, so that a launch needs no copy to the device first.
struct Batch {
  static constexpr int capacity = 100;
  Conversion runs[capacity];
  std::size_t ends[capacity];  ///< Of each run, among the batch's elements.
  int size;
  int divisor;
};

template <class From, class To>
struct ConvertBatch {
  Batch batch;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    int run = 0;
    for (int last = batch.size - 1; run < last;) {
      const int middle = (run + last) / 2;
      if (index < batch.ends[middle]) {
        last = middle;
      } else {
        run = middle + 1;
      }
    }
    const std::size_t first = batch.ends[run] - batch.runs[run].count;
    convert_element<From, To>(batch.runs[run], index - first, batch.divisor);
  }
};

struct Fill {
  std::byte* target;
  std::uint64_t pattern;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    target[index] = static_cast<std::byte>(pattern >> (index % 8 * 8));
  }
};

struct DoNothing {
  ROUNDEL_HOST_DEVICE void operator()(std::size_t) const {}
};

struct LaunchBatch {
  const Batch& batch;
  cudaStream_t stream;

  template <class From, class To>
  void operator()(From, To) const {
    check(launch(stream, batch.ends[batch.size - 1], ConvertBatch<From, To>{batch}),
          "launching the packing kernel");
  }
};

struct LaunchTask {
  cudaStream_t stream;

  template <class Body>
  void operator()(const Body& body) const {
    check(launch(stream, body.size(), body), "launching a kernel of a reduction");
  }
};

}  // namespace

void convert(const Conversion* runs, std::size_t run_count, DataType from, DataType to, int divisor,
             cudaStream_t stream) {
  for (std::size_t next = 0; next < run_count;) {
    Batch batch{};
    batch.divisor = divisor;
    for (std::size_t end = 0; batch.size < Batch::capacity && next < run_count; ++batch.size) {
      batch.runs[batch.size] = runs[next];
      batch.ends[batch.size] = end += runs[next++].count;
    }
    visit_conversion(from, to, LaunchBatch{batch, stream});
  }
}

void fill(std::byte* target, std::size_t bytes, std::uint64_t pattern, cudaStream_t stream) {
  if (bytes == 0) return;
  if (pattern == 0) return check(cudaMemsetAsync(target, 0, bytes, stream), "cudaMemsetAsync");
  check(launch(stream, bytes, Fill{target, pattern}), "launching the fill kernel");
}

void run(const DeviceTask& task, cudaStream_t stream) { std::visit(LaunchTask{stream}, task); }

cudaError_t launch_empty_kernel(cudaStream_t stream) { return launch(stream, 1, DoNothing{}); }

}  // namespace roundel::cuda
