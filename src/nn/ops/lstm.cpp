// A one-layer LSTM over packed sequences.
#include <cmath>

#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

/// Only the GEMM with the hidden vector goes step by step. The one with the input, and both weight
/// gradients, are single GEMMs over all rows.
class Lstm final : public Operator {
 public:
  explicit Lstm(const PlanRequest& request)
      : memory_(request.backend.memory()),
        math_(request.backend.math()),
        sequence_(request.node().sources[0].type.sequence),
        has_initial_state_(request.node().sources.size() > 1),
        inputs_(request.node().input.channels),
        width_(request.node().attributes<int>()),
        max_rows_(request.capacity * request.node().input.area()) {}

  static Plan plan(const PlanRequest& request) {
    auto lstm = std::make_unique<Lstm>(request);
    const std::size_t saved = lstm->width_ * (6 * lstm->max_rows_ + 2 * request.capacity);
    return {.implementation = std::move(lstm),
            .saves_input = true,
            .saved_bytes = sizeof(float) * saved};
  }

  void forward(const Operands& operands) override {
    const PackedTokens& packed = operands.tokens[sequence_];
    const Saved saved = saved_in(operands);
    if (has_initial_state_) {
      sort_states(operands, operands.inputs[1], saved.states);
    } else {
      memory_.zero(DeviceSpan<float>(saved.states, 2 * width_ * operands.samples));
    }
    math_.gemm(input(operands), input_weights(operands).transpose(), {saved.gates, 4 * width_});
    for (int step = 0; step < packed.steps(); ++step) {
      const std::int64_t row = packed.first_rows[step];
      const std::int64_t rows = packed.rows_at(step);
      float* gates = saved.gates + 4 * width_ * row;
      float* state = saved.states + 2 * width_ * row;
      if (step > 0 || has_initial_state_) {
        math_.gemm({state, rows, width_, 2 * width_}, hidden_weights(operands).transpose(),
                   {gates, 4 * width_, true});
      }
      math_.run(rows, width_,
                LstmCell{width_, operands.parameters[input_bias].address(),
                         operands.parameters[hidden_bias].address(), gates, state,
                         floats(operands.output()) + width_ * row, packed.rows_at(step + 1),
                         state + 2 * width_ * rows, saved.by_slot});
    }
    unsort_states(operands, saved.by_slot, operands.outputs[1]);
  }

  void backward(const Operands& operands) override {
    const PackedTokens& packed = operands.tokens[sequence_];
    const Saved saved = saved_in(operands);
    sort_states(operands, operands.output_gradients[1], saved.by_slot);
    for (int step = packed.steps(); step-- > 0;) {
      const std::int64_t row = packed.first_rows[step];
      const std::int64_t rows = packed.rows_at(step);
      float* gates = saved.gates + 4 * width_ * row;
      math_.run(rows, width_,
                LstmCellBackward{width_, gates, saved.states + 2 * width_ * row,
                                 floats(operands.output_gradient()) + width_ * row, saved.by_slot});
      if (step > 0 || has_initial_state_) {
        math_.gemm({gates, rows, 4 * width_}, hidden_weights(operands),
                   {saved.by_slot, 2 * width_});
      }
    }
    if (has_initial_state_ && !operands.input_gradients[1].empty()) {
      unsort_states(operands, saved.by_slot, operands.input_gradients[1]);
    }
    write_gradients(operands, saved);
  }

 private:
  enum : std::uint8_t { input_weight, hidden_weight, input_bias, hidden_bias };

  struct Saved {
    float* gates;
    float* states;   ///< The state before each row's step.
    float* by_slot;  ///< The final states, and then the gradients that go back through time.
  };

  Saved saved_in(const Operands& operands) const {
    float* all = floats(operands.saved);
    return {all, all + 4 * width_ * max_rows_, all + 6 * width_ * max_rows_};
  }
  Matrix input(const Operands& operands) const {
    return {floats(operands.input()), operands.tokens[sequence_].rows(), inputs_};
  }
  Matrix input_weights(const Operands& operands) const {
    return {operands.parameters[input_weight].address(), 4 * width_, inputs_};
  }
  Matrix hidden_weights(const Operands& operands) const {
    return {operands.parameters[hidden_weight].address(), 4 * width_, width_};
  }

  /// Takes states from the order of the samples to that of the slots.
  void sort_states(const Operands& operands, Activations by_sample, float* by_slot) const {
    const std::int32_t* samples = operands.tokens[sequence_].samples;
    math_.run(operands.samples, 2 * width_,
              GatherRows{2 * width_, samples, floats(by_sample), by_slot});
  }
  void unsort_states(const Operands& operands, const float* by_slot, Activations by_sample) const {
    const std::int32_t* samples = operands.tokens[sequence_].samples;
    math_.run(operands.samples, 2 * width_,
              ScatterRows{{2 * width_, samples, by_slot, floats(by_sample)}});
  }

  void write_gradients(const Operands& operands, const Saved& saved) const {
    const auto gradient = [&](int index) { return operands.parameter_gradients[index].address(); };
    const std::int64_t rows = operands.tokens[sequence_].rows();
    const Matrix gates{saved.gates, rows, 4 * width_};
    math_.gemm(gates.transpose(), input(operands), {gradient(input_weight), inputs_});
    // A first step that starts from zeros adds nothing to the hidden weights' gradient.
    const std::int64_t first =
        has_initial_state_ || rows == operands.samples ? 0 : operands.samples;
    math_.gemm(Matrix{saved.gates + 4 * width_ * first, rows - first, 4 * width_}.transpose(),
               {saved.states + 2 * width_ * first, rows - first, width_, 2 * width_},
               {gradient(hidden_weight), width_});
    for (const int bias : {input_bias, hidden_bias}) math_.sum_rows(gates, gradient(bias));
    if (!operands.input_gradient().empty()) {
      math_.gemm(gates, input_weights(operands), {floats(operands.input_gradient()), inputs_});
    }
  }

  DeviceMemory& memory_;
  MathKernels& math_;
  int sequence_;
  bool has_initial_state_;
  std::int64_t inputs_;
  std::int64_t width_;
  std::int64_t max_rows_;
};

Signature infer_lstm(const OpCall& call) {
  const int width = call.attributes<int>();
  const TensorType& input = call.inputs[0];
  const TensorType state{{2 * width}};
  if (input.sequence == TensorType::dense || input.shape.size() != 2 ||
      (call.inputs.size() > 1 && call.inputs[1] != state)) {
    throw ShapeError(call.place + " needs a sequence of vectors, and perhaps a state of " +
                     std::to_string(2 * width));
  }
  const std::int64_t gates = 4 * std::int64_t{width};
  const Distribution start{Distribution::uniform, 1.0F / std::sqrt(static_cast<float>(width))};
  return {{{{input.shape[0], width}, DType::floating, input.sequence}, state},
          {{"weight_ih_l0", {gates, input.shape[1]}, start},
           {"weight_hh_l0", {gates, width}, start},
           {"bias_ih_l0", {gates}, start},
           {"bias_hh_l0", {gates}, start}}};
}

}  // namespace

void register_lstm(OpRegistry& ops) {
  ops["lstm"] = {.infer = infer_lstm,
                 .plan = Lstm::plan,
                 .on_sequences = OnSequences::whole,
                 .max_inputs = 2,
                 .needs_floats = true};
}

}  // namespace roundel::nn
