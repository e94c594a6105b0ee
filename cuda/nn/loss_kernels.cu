// One block handles each row of logits. Its threads take every blockDim.x-th class, so that they
// read neighbouring addresses. The formulas are in nn/maths/cross_entropy.hpp.
#include <algorithm>

#include "kernel_parts.cuh"
#include "nn/maths/cross_entropy.hpp"
#include "runtime/block_reduce.cuh"

namespace roundel::nn::gpu {
namespace {

template <class Element>
struct SoftmaxCrossEntropy {
  int classes;
  int stride;
  const Element* logits;
  const std::int32_t* labels;
  float smoothing;
  float scale;
  const float* loss_scale;  ///< Null without loss scaling.
  Element* gradient;        ///< Null when evaluating.
  float* totals;

  __device__ void operator()() const {
    const Index start = blockIdx.x * stride;
    const auto logit_at = [&](std::size_t at) { return static_cast<float>(logits[start + at]); };
    const auto for_each_logit = [&](auto use) {
      for_each_strided<8>(threadIdx.x, blockDim.x, classes, logit_at, use);
    };
    const auto larger = [](float one, float other) { return other > one ? other : one; };
    const Target target{labels[blockIdx.x], smoothing};
    const float labelled = logit_at(target.label);

    SoftmaxSums sums{labelled, 0, 0, 0};
    for_each_logit([&](int at, float logit) {
      sums.largest = larger(sums.largest, logit);
      sums.ahead += outranks(logit, at, labelled, target.label) ? 1 : 0;
    });
    sums.largest = cuda::block_reduce(sums.largest, larger);
    for_each_logit([&](int, float logit) {
      sums.exponentials += exponential(logit - sums.largest);
      sums.shortfalls += sums.largest - logit;
    });
    sums.exponentials = cuda::block_sum(sums.exponentials);
    sums.shortfalls = cuda::block_sum(sums.shortfalls);
    sums.ahead = cuda::block_sum(sums.ahead);

    if (threadIdx.x == 0) {
      const RowLoss loss = loss_of(sums, labelled, classes, target);
      float* own = totals + blockIdx.x * total_count;
      own[total_loss] = loss.loss;
      own[total_correct] = loss.correct ? 1.0F : 0.0F;
      own[total_in_top_five] = loss.in_top_five ? 1.0F : 0.0F;
      own[total_targets] = 1.0F;
    }
    if (gradient == nullptr) return;
    const float factor = loss_scale != nullptr ? scale * *loss_scale : scale;
    for_each_logit([&](int at, float logit) {
      gradient[start + at] =
          static_cast<Element>(factor * logit_gradient(sums, logit, at, classes, target));
    });
  }
};

}  // namespace

void row_losses(Queue queue, const LossOperands& operands, float* row_totals) {
  constexpr std::size_t classes_per_thread = 16;
  const std::size_t threads = std::min<std::size_t>(
      round_up(divide_up(operands.classes, classes_per_thread), cuda::warp_size), 256);
  with_element(queue.type, [&](auto element) {
    using Element = decltype(element);
    std::byte* gradient =
        operands.logit_gradient.empty() ? nullptr : operands.logit_gradient.address();
    run_blocks(
        queue.stream, "the loss kernel", operands.rows, threads,
        SoftmaxCrossEntropy<Element>{operands.classes, operands.stride,
                                     reinterpret_cast<const Element*>(operands.logits.address()),
                                     operands.labels.address(), operands.label_smoothing,
                                     operands.gradient_scale, operands.loss_scale.address(),
                                     reinterpret_cast<Element*>(gradient), row_totals});
  });
}

}  // namespace roundel::nn::gpu
