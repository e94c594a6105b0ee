// The GPU's side of convert() and launch_kernel().
#include <launch.cuh>

#include "runtime/check.hpp"
#include "runtime/kernels.hpp"

namespace roundel {
namespace {

/// The runs of one launch. They travel in the kernel's arguments, so no copy has to precede it.
struct Batch {
  static constexpr int capacity = 100;
  Conversion runs[capacity];
  std::size_t ends[capacity];  ///< Where each run ends among the batch's elements.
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

struct LaunchBatch {
  const Batch& batch;
  cudaStream_t stream;

  template <class From, class To>
  void operator()(From, To) const {
    cuda::check(cuda::launch(stream, batch.ends[batch.size - 1], ConvertBatch<From, To>{batch}),
                "launching the packing kernel");
  }
};

struct LaunchBody {
  cudaStream_t stream;

  template <class Body>
  void operator()(const Body& body) const {
    cuda::check(cuda::launch(stream, body.size(), body), "launching a kernel of a reduction");
  }
};

}  // namespace

void convert_on_gpu(Stream stream, const Conversion* runs, std::size_t run_count, DataType from,
                    DataType to, int divisor) {
  for (std::size_t next = 0; next < run_count;) {
    Batch batch{};
    batch.divisor = divisor;
    for (std::size_t end = 0; batch.size < Batch::capacity && next < run_count; ++batch.size) {
      batch.runs[batch.size] = runs[next];
      batch.ends[batch.size] = end += runs[next++].count;
    }
    visit_conversion(from, to, LaunchBatch{batch, static_cast<cudaStream_t>(stream)});
  }
}

void launch_on_gpu(Stream stream, const DeviceTask& body) {
  std::visit(LaunchBody{static_cast<cudaStream_t>(stream)}, body);
}

}  // namespace roundel
