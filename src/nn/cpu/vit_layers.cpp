// Unmasked attention and GELU in fp32. Their plain operators compute exponentials in both passes,
// which is a large part of a narrow transformer's step. These save what the backward pass needs.
#include <cmath>

#include "nn/cpu/operators.hpp"
#include "nn/cpu/team.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::nn::cpu {
namespace {

/// Each thread takes whole heads, and the probabilities are saved.
class ShortAttention final : public Operator {
 public:
  explicit ShortAttention(const Node& node)
      : settings_(node.attributes<ops::Attention>()), length_(node.input.height) {}

  std::size_t head_bytes() const { return sizeof(float) * length_ * stride_; }

  void forward(const Operands& operands) override {
    for_each_head(operands, [&](std::int64_t head, int /*thread*/) {
      float* scores = square_in(operands.saved, head);
      sgemm(read(part_of(operands.inputs, 0, head)),
            read(part_of(operands.inputs, 1, head)).transpose(), {scores, stride_},
            settings_.scale);
      for (std::int64_t query = 0; query < length_; ++query) softmax(scores + query * stride_);
      sgemm(square(scores), read(part_of(operands.inputs, 2, head)),
            head_in(operands.output(), head));
    });
  }

  void backward(const Operands& operands) override {
    for_each_head(operands, [&](std::int64_t head, int thread) {
      const float* probabilities = square_in(operands.saved, head);
      const Matrix given = read(head_in(operands.output_gradient(), head));
      const auto input = [&](int part) { return read(part_of(operands.inputs, part, head)); };
      const auto pass_on = [&](int part, const Matrix& left, const Matrix& right, float scale) {
        const GemmOutput target = part_of(operands.input_gradients, part, head);
        if (target.values != nullptr) sgemm(left, right, target, scale);
      };
      pass_on(2, square(probabilities).transpose(), given, 1);
      float* gradient = square_in(operands.scratch, thread);
      sgemm(given, input(2).transpose(), {gradient, stride_});
      for (std::int64_t start = 0; start < length_ * stride_; start += stride_) {
        softmax_backward(probabilities + start, gradient + start);
      }
      pass_on(0, square(gradient), input(1), settings_.scale);
      pass_on(1, square(gradient).transpose(), input(0), settings_.scale);
    });
  }

 private:
  /// The heads of all samples are numbered together.
  template <class Body>
  void for_each_head(const Operands& operands, const Body& body) const {
    parallel_for_throwing(std::int64_t{operands.samples} * settings_.heads, length_ * length_,
                          [&](auto part) {
                            for (std::int64_t head = part.begin; head < part.end; ++head)
                              body(head, part.thread);
                          });
  }

  /// Rows of the tensor hold `parts` sets of heads. The result is null if the tensor is empty.
  GemmOutput head_in(Activations tensor, std::int64_t head, int part = 0, int parts = 1) const {
    if (tensor.empty()) return {nullptr, 0};
    const std::int64_t heads = settings_.heads;
    const std::int64_t before = (head / heads * length_ * parts + part) * heads + head % heads;
    return {floats(tensor) + before * settings_.head_size, parts * heads * settings_.head_size};
  }
  /// The parts are the queries, the keys and the values.
  GemmOutput part_of(const std::vector<Activations>& tensors, int part, std::int64_t head) const {
    return tensors.size() == 1 ? head_in(tensors[0], head, part, 3) : head_in(tensors[part], head);
  }
  Matrix read(const GemmOutput& head) const {
    return {head.values, length_, settings_.head_size, head.stride};
  }
  float* square_in(DeviceSpan<std::byte> memory, std::int64_t index) const {
    return floats(memory) + index * length_ * stride_;
  }
  Matrix square(const float* values) const { return {values, length_, length_, stride_}; }

  void pad(float* row, float value) const {
    for (int at = length_; at < stride_; ++at) row[at] = value;
  }
  /// The padding gets a probability of 0. With it, no loop has a remainder to do without vectors.
  void softmax(float* row) const {
    const LaneTeam team;
    pad(row, -INFINITY);
    const float largest = team.max(stride_, [=](int at) { return row[at]; });
    team.each(stride_, [=](int at) { row[at] = exponential(row[at] - largest); });
    pad(row, 0);
    const float share = 1 / team.sum(stride_, [=](int at) { return row[at]; });
    team.each(stride_, [=](int at) { row[at] *= share; });
  }
  void softmax_backward(const float* probabilities, float* gradient) const {
    const LaneTeam team;
    pad(gradient, 0);
    const float mean = team.sum(stride_, [=](int at) { return probabilities[at] * gradient[at]; });
    team.each(stride_, [=](int at) { gradient[at] = probabilities[at] * (gradient[at] - mean); });
  }

  ops::Attention settings_;
  int length_;
  int stride_ = static_cast<int>(align_up(length_, 8));
};

/// It saves its derivative in place of its input, since that shares an exponential with the output.
class GeluWithDerivative final : public Operator {
 public:
  explicit GeluWithDerivative(const PlanRequest& request)
      : tensors_(request.backend.tensors()), size_(request.node().input.count()) {}

  void forward(const Operands& operands) override {
    using activations::Gelu;
    const std::int64_t count = operands.samples * size_;
    if (!operands.training)
      return tensors_.activate(Gelu{}, count, operands.input(), operands.output());
    for_each_element(count, [from = floats(operands.input()), to = floats(operands.output()),
                             slopes = floats(operands.saved)](std::int64_t index) {
      const float input = from[index];
      to[index] = Gelu::forward(input);
      slopes[index] = Gelu::backward(input, 1);
    });
  }

  void backward(const Operands& operands) override {
    for_each_element(operands.samples * size_,
                     [from = floats(operands.output_gradient()), slopes = floats(operands.saved),
                      to = floats(operands.input_gradient())](std::int64_t index) {
                       to[index] = from[index] * slopes[index];
                     });
  }

 private:
  TensorKernels& tensors_;
  std::int64_t size_;
};

}  // namespace

bool suits_short_attention(const PlanRequest& request) {
  // The saved probabilities grow with the square of the length.
  constexpr int max_length = 256;
  const auto& settings = request.node().attributes<ops::Attention>();
  return request.node().input.height <= max_length && settings.heads == settings.key_heads &&
         settings.dropout == 0;
}

Plan plan_short_attention(const PlanRequest& request) {
  auto attention = std::make_unique<ShortAttention>(request.node());
  const std::size_t head = attention->head_bytes();
  return {
      .implementation = std::move(attention),
      .saves_input = true,
      .saved_bytes = head * request.capacity * request.node().attributes<ops::Attention>().heads,
      .saves_other_inputs = true,
      .scratch_bytes = head * omp_get_max_threads()};
}

Plan plan_gelu(const PlanRequest& request) {
  return {.implementation = std::make_unique<GeluWithDerivative>(request),
          .saved_bytes = sizeof(float) * request.capacity * request.node().input.count()};
}

}  // namespace roundel::nn::cpu
