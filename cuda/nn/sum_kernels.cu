// Each thread strides by whole rows, so it stays in one column, and neighbouring threads read
// neighbouring addresses.
#include "kernel_parts.cuh"

namespace roundel::nn::gpu {
namespace {

/// Each thread adds up to 64 terms, so a stage leaves this many rows.
constexpr std::size_t rows_after_stage(std::size_t rows) { return divide_up(rows, 64); }

template <class Pack, int LoadsInFlight>
struct FoldRows {
  const void* values;
  std::size_t count;
  std::size_t stride;
  float* sums;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    typename Pack::Floats sum{};
    for_each_strided<LoadsInFlight>(
        index, stride, count, [&](std::size_t from) { return Pack::fetch(values, from); },
        [&](std::size_t, typename Pack::Stored stored) {
          const auto terms = Pack::widen(stored);
          Pack::for_lanes([&](int lane) { sum[lane] += terms[lane]; });
        });
    Pack::set_part(sums, index, sum);
  }
};

template <class T>
struct Accumulate {
  T* sums;
  const float* values;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const { sums[index] += values[index]; }
};

}  // namespace

void fold_rows(cudaStream_t stream, MatrixShape matrix, const float* values, std::size_t kept_rows,
               float* sums) {
  const std::size_t threads = kept_rows * matrix.columns;
  run(stream, "the sum kernel", threads,
      FoldRows<Packs<float, 1>, 16>{values, matrix.count(), threads, sums});
}

void sum_columns(cudaStream_t stream, MatrixShape matrix, const float* values, float* sums,
                 Scratch& partial_sums) {
  std::size_t partial_rows = 0;
  for (std::size_t rows = rows_after_stage(matrix.rows); rows > 1; rows = rows_after_stage(rows)) {
    partial_rows += rows;
  }
  auto* spare = partial_sums.take<float>(partial_rows * matrix.columns);
  for (std::size_t rows; (rows = rows_after_stage(matrix.rows)) > 1; matrix.rows = rows) {
    fold_rows(stream, matrix, values, rows, spare);
    values = spare;
    spare += rows * matrix.columns;
  }
  fold_rows(stream, matrix, values, 1, sums);
}

void sum_channels(Queue queue, MatrixShape matrix, const void* values, float* sums,
                  Scratch& first_stage, Scratch& partial_sums) {
  const MatrixShape folded{rows_after_stage(matrix.rows), matrix.columns};
  auto* folded_values = first_stage.take<float>(folded.count());
  with_packs(queue.type, matrix.columns, [&](auto pack) {
    const std::size_t threads = folded.count() / pack.width;
    run(queue.stream, "the sum kernel", threads,
        FoldRows<decltype(pack), 4>{values, matrix.count() / pack.width, threads, folded_values});
  });
  sum_columns(queue.stream, folded, folded_values, sums, partial_sums);
}

template <class T>
void accumulate(cudaStream_t stream, DeviceSpan<T> sums, const float* values) {
  run(stream, "the add kernel", sums.size(), Accumulate<T>{sums.address(), values});
}

template void accumulate(cudaStream_t, DeviceSpan<float>, const float*);
template void accumulate(cudaStream_t, DeviceSpan<double>, const float*);

}  // namespace roundel::nn::gpu
