// One block handles each row of a TransformerTask. The formulas are in
// nn/maths/transformer_kernels.hpp.
#include <algorithm>

#include "kernel_parts.cuh"
#include "runtime/block_reduce.cuh"

namespace roundel::nn::gpu {
namespace {

/// Each thread takes every blockDim.x-th index, so neighbours read neighbouring addresses.
struct BlockTeam {
  template <class Step>
  __device__ void each(int count, const Step& step) const {
    const auto threads = static_cast<int>(blockDim.x);
    for (auto index = static_cast<int>(threadIdx.x); index < count; index += threads) step(index);
  }
  template <class Term>
  __device__ float sum(int count, const Term& term) const {
    float own = 0;
    each(count, [&](int index) { own += term(index); });
    return cuda::block_sum(own);
  }
  template <class Term>
  __device__ float max(int count, const Term& term) const {
    const auto larger = [](float one, float other) { return other > one ? other : one; };
    float own = -INFINITY;
    each(count, [&](int index) { own = larger(own, term(index)); });
    return cuda::block_reduce(own, larger);
  }
};

template <class Task, class Element>
struct OnRowsByBlock {
  Task task;

  __device__ void operator()() const { task.template run<Element>(blockIdx.x, BlockTeam()); }
};

}  // namespace

void run_transformer_task(Queue queue, std::size_t rows, const TransformerTask& task) {
  const auto launch = [&](auto chosen) {
    constexpr std::size_t values_per_thread = 8;
    const std::size_t threads = std::min<std::size_t>(
        round_up(divide_up(chosen.width, values_per_thread), cuda::warp_size), 256);
    with_element(queue.type, [&](auto element) {
      run_blocks(queue.stream, "a transformer's kernel", rows, threads,
                 OnRowsByBlock<decltype(chosen), decltype(element)>{chosen});
    });
  };
  std::visit(launch, task);
}

}  // namespace roundel::nn::gpu
