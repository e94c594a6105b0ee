#include "kernel_parts.cuh"
#include "runtime/block_reduce.cuh"

namespace roundel::nn::gpu {
namespace {

/// Divides a launch's indices or blocks among tensors. The table travels in the kernel's arguments,
/// so nothing is allocated or copied for it.
struct TensorTable {
  static constexpr int capacity = 64;

  struct Entry {
    std::size_t begin;  ///< The tensor's first index in the launch.
    std::size_t size;
    const float* gradient;
    float* weights;
    float* first_moment;
    float* second_moment;
  };

  ROUNDEL_HOST_DEVICE const Entry& owner_of(std::size_t index) const {
    int found = 0;
    for (int step = capacity / 2; step > 0; step /= 2) {
      if (found + step < count && entries[found + step].begin <= index) found += step;
    }
    return entries[found];
  }

  Entry entries[capacity];
  int count;
  std::size_t indices;
};

/// Calls `use` with tables that cover all tensors, each of which gets `indices_of` its size.
template <class IndicesOf, class Use>
void for_each_table(const std::vector<UpdateOperands>& tensors, IndicesOf indices_of, Use use) {
  for (auto tensor = tensors.begin(); tensor != tensors.end();) {
    TensorTable table{};
    for (; tensor != tensors.end() && table.count < TensorTable::capacity; ++tensor) {
      table.entries[table.count++] = {table.indices,
                                      tensor->weights.size(),
                                      tensor->gradient.address(),
                                      tensor->weights.address(),
                                      tensor->first_moment.address(),
                                      tensor->second_moment.address()};
      table.indices += indices_of(tensor->weights.size());
    }
    use(table);
  }
}

constexpr std::size_t norm_threads = 64;
constexpr std::size_t squares_per_block = 64 * norm_threads;

/// Each block sums the squares of one stretch of one gradient.
struct SumSquares {
  TensorTable table;
  double* block_sums;

  __device__ void operator()() const {
    const TensorTable::Entry& tensor = table.owner_of(blockIdx.x);
    const std::size_t begin = (blockIdx.x - tensor.begin) * squares_per_block;
    const std::size_t end = begin + squares_per_block;
    double sum = 0;
    for_each_strided<8>(
        begin + threadIdx.x, blockDim.x, end < tensor.size ? end : tensor.size,
        [&](std::size_t from) { return tensor.gradient[from]; },
        [&](std::size_t, double value) { sum += value * value; });
    sum = cuda::block_sum(sum);
    if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
  }
};

/// A single block adds the others' sums, and writes the total after them.
struct AddBlockSums {
  double* sums;
  std::size_t count;

  __device__ void operator()() const {
    double sum = 0;
    for_each_strided<16>(
        threadIdx.x, blockDim.x, count, [&](std::size_t from) { return sums[from]; },
        [&](std::size_t, double term) { sum += term; });
    sum = cuda::block_sum(sum);
    if (threadIdx.x == 0) sums[count] = sum;
  }
};

struct StepGradScaler {
  StepRule rule;
  const float* totals;
  const double* sum_of_squares;
  StepState* state;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t) const {
    step_grad_scaler(rule, totals, sum_of_squares != nullptr ? *sum_of_squares : 0, *state);
  }
};

struct Update {
  TensorTable table;
  UpdateRule rule;
  const StepState* state;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    if (!state->applies) return;
    const TensorTable::Entry& tensor = table.owner_of(index);
    const std::size_t at = index - tensor.begin;
    const float gradient = clip(tensor.gradient[at], rule.factor(*state), rule.clip_value);
    // Work on copies in registers, because the compiler must assume that the tensors overlap.
    float weight = tensor.weights[at];
    float first_moment = tensor.first_moment[at];
    if (is_adam(rule.kind)) {
      adam_update(rule, *state, gradient, weight, first_moment, tensor.second_moment[at]);
    } else {
      sgd_update(rule, gradient, weight, first_moment);
    }
    tensor.weights[at] = weight;
    tensor.first_moment[at] = first_moment;
  }
};

}  // namespace

void unscale_and_clip(cudaStream_t stream, const std::vector<UpdateOperands>& tensors,
                      const StepRule& rule, const float* totals, StepState* state,
                      const SumOverRanks* sum_over_ranks, Scratch& squares) {
  double* next = nullptr;
  if (rule.needs_norm()) {
    const auto blocks_for = [](std::size_t size) { return divide_up(size, squares_per_block); };
    std::size_t count = 0;
    for (const UpdateOperands& tensor : tensors) count += blocks_for(tensor.weights.size());
    double* const sums = next = squares.take<double>(count + 1);
    for_each_table(tensors, blocks_for, [&](const TensorTable& table) {
      run_blocks(stream, "the norm kernel", table.indices, norm_threads, SumSquares{table, next});
      next += table.indices;
    });
    run_blocks(stream, "the sum kernel", 1, norm_threads, AddBlockSums{sums, count});
    if (sum_over_ranks != nullptr) (*sum_over_ranks)({next, 1});
  }
  run(stream, "the verdict kernel", 1, StepGradScaler{rule, totals, next, state});
}

void update_weights(cudaStream_t stream, const std::vector<UpdateOperands>& tensors,
                    const UpdateRule& rule, const StepState* state) {
  const auto one_each = [](std::size_t size) { return size; };
  for_each_table(tensors, one_each, [&](const TensorTable& table) {
    run(stream, "the optimizer kernel", table.indices, Update{table, rule, state});
  });
}

}  // namespace roundel::nn::gpu
