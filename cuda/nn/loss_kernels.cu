// Up to 128 threads share a row of logits, each taking every so manyth, so that they read
// neighbouring addresses. One thread then joins their sums, and one for each logit writes its
// gradient. The formulas are in nn/layer_maths.hpp.
#include <algorithm>

#include "kernel_parts.cuh"
#include "loss_kernels.hpp"
#include "nn/ops/layer_maths.hpp"

namespace roundel::nn::gpu {
namespace {

struct LossRows {
  Index classes;
  Index parts;  ///< Of each row.
  const std::int32_t* labels;
  float smoothing;
  SoftmaxSums* part_sums;  ///< Their shortfalls are from the labelled logit, which all parts know.
  SoftmaxSums* row_sums;

  ROUNDEL_HOST_DEVICE Target target_of(std::size_t row) const { return {labels[row], smoothing}; }
};

template <class Element>
struct SumLogits {
  LossRows rows;
  const Element* logits;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    const Index row = static_cast<Index>(index) / rows.parts;
    const Index first = static_cast<Index>(index) % rows.parts;
    const auto logit_at = [own = logits + row * rows.classes](std::size_t place) {
      return static_cast<float>(own[place]);
    };
    const int label = rows.labels[row];
    const float labelled = logit_at(label);
    SoftmaxSums sums{labelled, 0, 0, 0};
    for_each_place<8>(first, rows.parts, rows.classes, logit_at, [&](std::size_t at, float logit) {
      sums.largest = logit > sums.largest ? logit : sums.largest;
      sums.ahead += outranks(logit, static_cast<int>(at), labelled, label) ? 1 : 0;
    });
    for_each_place<8>(first, rows.parts, rows.classes, logit_at, [&](std::size_t, float logit) {
      sums.exponentials += exponential(logit - sums.largest);
      sums.shortfalls += labelled - logit;
    });
    rows.part_sums[index] = sums;
  }
};

template <class Element>
struct JoinLogitSums {
  LossRows rows;
  const Element* logits;
  float* totals;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t row) const {
    const auto part_at = [own = rows.part_sums + row * rows.parts](std::size_t at) {
      return own[at];
    };
    const Target target = rows.target_of(row);
    const auto labelled = static_cast<float>(logits[row * rows.classes + target.label]);
    SoftmaxSums sums{labelled, 0, 0, 0};
    for_each_place<8>(0, 1, rows.parts, part_at, [&](std::size_t, const SoftmaxSums& part) {
      sums.largest = part.largest > sums.largest ? part.largest : sums.largest;
    });
    for_each_place<8>(0, 1, rows.parts, part_at, [&](std::size_t, const SoftmaxSums& part) {
      sums.exponentials += part.exponentials * exponential(part.largest - sums.largest);
      sums.shortfalls += part.shortfalls;
      sums.ahead += part.ahead;
    });
    sums.shortfalls += static_cast<float>(rows.classes) * (sums.largest - labelled);
    rows.row_sums[row] = sums;

    const RowLoss loss = loss_of(sums, labelled, static_cast<int>(rows.classes), target);
    float* own = totals + row * total_count;
    own[total_loss] = loss.loss;
    own[total_correct] = loss.correct ? 1.0F : 0.0F;
    own[total_in_top_five] = loss.in_top_five ? 1.0F : 0.0F;
    own[total_targets] = 1.0F;
  }
};

template <class Element>
struct WriteLogitGradient {
  LossRows rows;
  const Element* logits;
  float scale;
  const float* loss_scale;
  Element* gradient;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    const Index row = static_cast<Index>(index) / rows.classes;
    const auto place = static_cast<int>(static_cast<Index>(index) % rows.classes);
    const float unscaled =
        logit_gradient(rows.row_sums[row], static_cast<float>(logits[index]), place,
                       static_cast<int>(rows.classes), rows.target_of(row));
    gradient[index] =
        static_cast<Element>((loss_scale != nullptr ? scale * *loss_scale : scale) * unscaled);
  }
};

}  // namespace

void row_losses(Queue queue, const LossOperands& operands, float* row_totals, Scratch& parts) {
  const Grid split{static_cast<std::size_t>(operands.rows),
                   std::min<std::size_t>(divide_up(operands.classes, 32), 128)};
  auto* sums = parts.take<SoftmaxSums>(split.count() + split.rows);
  const LossRows rows{static_cast<Index>(operands.classes),
                      static_cast<Index>(split.columns),
                      operands.labels.address(),
                      operands.label_smoothing,
                      sums,
                      sums + split.count()};
  with_element(queue.type, [&](auto element) {
    using Element = decltype(element);
    const auto* logits = reinterpret_cast<const Element*>(operands.logits.address());
    run(queue.stream, "the softmax kernel", split.count(), SumLogits<Element>{rows, logits});
    run(queue.stream, "the loss kernel", split.rows,
        JoinLogitSums<Element>{rows, logits, row_totals});
    if (operands.logit_gradient.empty()) return;
    run(queue.stream, "the loss gradient kernel", split.rows * operands.classes,
        WriteLogitGradient<Element>{rows, logits, operands.gradient_scale,
                                    operands.loss_scale.address(),
                                    reinterpret_cast<Element*>(operands.logit_gradient.address())});
  });
}

}  // namespace roundel::nn::gpu
