#include "nn/ops/sequence_layers.hpp"

#include "nn/graph/packing.hpp"

namespace roundel::nn {
namespace {

class Embedder final : public Operator {
 public:
  Embedder(Kernels& kernels, const Embedding& layer) : kernels_(kernels), layer_(layer) {}

  void forward(const Operands& operands) override {
    const PackedSequences& packed = (*operands.packing)[layer_.utterance];
    kernels_.rows().run(packed.rows(), layer_.features,
                        GatherRows{layer_.features, packed.tokens, operands.parameters[0].address(),
                                   floats(operands.output)});
  }

  void backward(const Operands& operands) override {
    const PackedSequences& packed = (*operands.packing)[layer_.utterance];
    kernels_.zero(operands.parameter_gradients[0]);
    kernels_.rows().run(
        packed.rows(), layer_.features,
        SumRowsByKey{packed.rows(), layer_.features, packed.tokens, packed.rows_by_token,
                     floats(operands.output_gradient), operands.parameter_gradients[0].address()});
  }

 private:
  Kernels& kernels_;
  Embedding layer_;
};

/// Only the product with the hidden vector goes step by step. That with the input, and both weight
/// gradients, are one product over all rows.
class Lstm final : public Operator {
 public:
  Lstm(Kernels& kernels, const PlanRequest& request)
      : kernels_(kernels),
        maths_(kernels.rows()),
        decodes_(std::holds_alternative<Decoder>(request.node().layer)),
        inputs_(request.node().input.channels),
        width_(request.node().output.channels / (decodes_ ? 1 : 2)),
        capacity_(request.capacity),
        most_rows_(capacity_ * request.node().input.area()) {}

  std::size_t saved_bytes() const {
    return sizeof(float) * width_ * (7 * most_rows_ + 2 * capacity_);
  }

  void forward(const Operands& operands) override {
    const PackedSequences& packed = sequences(operands);
    const Saved saved = saved_in(operands);
    float* hidden = decodes_ ? floats(operands.output) : saved.hidden;
    load_state(operands, decodes_ ? floats(operands.inputs[1]) : nullptr, saved.states);
    maths_.multiply(input(operands), input_weights(operands).transpose(),
                    {saved.gates, 4 * width_});
    for (int step = 0; step < packed.steps(); ++step) {
      const std::int64_t row = packed.first_rows[step];
      const std::int64_t rows = packed.rows_at(step);
      float* gates = saved.gates + 4 * width_ * row;
      float* state = saved.states + 2 * width_ * row;
      if (step > 0 || decodes_) {
        maths_.multiply({state, rows, width_, 2 * width_}, hidden_weights(operands).transpose(),
                        {gates, 4 * width_, true});
      }
      maths_.run(
          rows, width_,
          LstmCell{width_, operands.parameters[input_bias].address(),
                   operands.parameters[hidden_bias].address(), gates, state, hidden + width_ * row,
                   packed.rows_at(step + 1), state + 2 * width_ * rows, saved.by_slot});
    }
    if (!decodes_) store_state(operands, saved.by_slot, floats(operands.output));
  }

  void backward(const Operands& operands) override {
    const PackedSequences& packed = sequences(operands);
    const Saved saved = saved_in(operands);
    const float* hidden_gradient = decodes_ ? floats(operands.output_gradient) : saved.hidden;
    if (!decodes_) clear(saved.hidden, packed.rows() * width_);
    load_state(operands, decodes_ ? nullptr : floats(operands.output_gradient), saved.by_slot);
    for (int step = packed.steps(); step-- > 0;) {
      const std::int64_t row = packed.first_rows[step];
      const std::int64_t rows = packed.rows_at(step);
      float* gates = saved.gates + 4 * width_ * row;
      maths_.run(rows, width_,
                 LstmCellBackward{width_, gates, saved.states + 2 * width_ * row,
                                  hidden_gradient + width_ * row, saved.by_slot});
      if (step > 0 || decodes_) {
        maths_.multiply({gates, rows, 4 * width_}, hidden_weights(operands),
                        {saved.by_slot, 2 * width_});
      }
    }
    if (decodes_ && !operands.input_gradients[1].empty()) {
      store_state(operands, saved.by_slot, floats(operands.input_gradients[1]));
    }
    write_gradients(operands, saved);
  }

 private:
  enum : std::uint8_t { input_weight, hidden_weight, input_bias, hidden_bias };

  struct Saved {
    float* gates;
    float* states;   ///< Before each row's step.
    float* hidden;   ///< In place of an encoder's output at each step, and then of its gradient.
    float* by_slot;  ///< The final states, and then the gradients that go back through time.
  };

  Saved saved_in(const Operands& operands) const {
    float* all = floats(operands.saved);
    const std::int64_t vectors = width_ * most_rows_;
    return {all, all + 4 * vectors, all + 6 * vectors, all + 7 * vectors};
  }
  const PackedSequences& sequences(const Operands& operands) const {
    return (*operands.packing)[decodes_ ? Utterance::answer : Utterance::question];
  }
  Matrix input(const Operands& operands) const {
    return {floats(operands.input()), sequences(operands).rows(), inputs_};
  }
  Matrix input_weights(const Operands& operands) const {
    return {operands.parameters[input_weight].address(), 4 * width_, inputs_};
  }
  Matrix hidden_weights(const Operands& operands) const {
    return {operands.parameters[hidden_weight].address(), 4 * width_, width_};
  }
  void clear(float* values, std::int64_t count) const {
    kernels_.zero({values, static_cast<std::size_t>(count)});
  }

  /// From the order of the samples to that of the slots. Null stands for zeros.
  void load_state(const Operands& operands, const float* by_sample, float* by_slot) const {
    if (by_sample == nullptr) return clear(by_slot, 2 * width_ * operands.samples);
    maths_.run(operands.samples, 2 * width_,
               GatherRows{2 * width_, sequences(operands).samples, by_sample, by_slot});
  }
  void store_state(const Operands& operands, const float* by_slot, float* by_sample) const {
    maths_.run(operands.samples, 2 * width_,
               ScatterRows{{2 * width_, sequences(operands).samples, by_slot, by_sample}});
  }

  void write_gradients(const Operands& operands, const Saved& saved) const {
    const auto gradient = [&](int index) { return operands.parameter_gradients[index].address(); };
    const std::int64_t rows = sequences(operands).rows();
    const Matrix gates{saved.gates, rows, 4 * width_};
    maths_.multiply(gates.transpose(), input(operands), {gradient(input_weight), inputs_});
    // An encoder starts from zeros, so its first step adds nothing.
    const std::int64_t first = decodes_ || rows == operands.samples ? 0 : operands.samples;
    maths_.multiply(Matrix{saved.gates + 4 * width_ * first, rows - first, 4 * width_}.transpose(),
                    {saved.states + 2 * width_ * first, rows - first, width_, 2 * width_},
                    {gradient(hidden_weight), width_});
    for (const int bias : {input_bias, hidden_bias}) maths_.sum_rows(gates, gradient(bias));
    if (!operands.input_gradient().empty()) {
      maths_.multiply(gates, input_weights(operands), {floats(operands.input_gradient()), inputs_});
    }
  }

  Kernels& kernels_;
  RowKernels& maths_;
  bool decodes_;
  std::int64_t inputs_;
  std::int64_t width_;
  std::int64_t capacity_;
  std::int64_t most_rows_;
};

class Reader final : public Operator {
 public:
  Reader(Kernels& kernels, const Node& node)
      : maths_(kernels.rows()), inputs_(node.input.channels), words_(node.output.channels) {}

  void forward(const Operands& operands) override {
    float* logits = floats(operands.output);
    maths_.multiply(input(operands), weights(operands).transpose(), {logits, words_});
    maths_.run(input(operands).rows, words_,
               AddRow{words_, operands.parameters[1].address(), logits});
  }

  void backward(const Operands& operands) override {
    const Matrix gradient{floats(operands.output_gradient), input(operands).rows, words_};
    maths_.sum_rows(gradient, operands.parameter_gradients[1].address());
    maths_.multiply(gradient.transpose(), input(operands),
                    {operands.parameter_gradients[0].address(), inputs_});
    maths_.multiply(gradient, weights(operands), {floats(operands.input_gradient()), inputs_});
  }

 private:
  Matrix input(const Operands& operands) const {
    return {floats(operands.input()), (*operands.packing)[Utterance::answer].rows(), inputs_};
  }
  Matrix weights(const Operands& operands) const {
    return {operands.parameters[0].address(), words_, inputs_};
  }

  RowKernels& maths_;
  std::int64_t inputs_;
  std::int64_t words_;
};

}  // namespace

Plan plan_sequence_layer(Kernels& kernels, const PlanRequest& request) {
  const Node& node = request.node();
  if (const auto* embedding = std::get_if<Embedding>(&node.layer)) {
    return plan_forgetful(std::make_unique<Embedder>(kernels, *embedding));
  }
  if (std::holds_alternative<Readout>(node.layer)) {
    return {.implementation = std::make_unique<Reader>(kernels, node), .rereads_output = false};
  }
  auto lstm = std::make_unique<Lstm>(kernels, request);
  const std::size_t saved_bytes = lstm->saved_bytes();
  return {.implementation = std::move(lstm), .saved_bytes = saved_bytes, .rereads_output = false};
}

}  // namespace roundel::nn
