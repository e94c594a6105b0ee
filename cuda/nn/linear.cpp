// Linear layers. The GEMM reads and writes PyTorch's layout directly. In 16 bits it reads
// a rounded copy of the weights, and still writes their gradient as floats.
#include "bias.hpp"

namespace roundel::nn::gpu {
namespace {

class LinearOperator final : public Operator {
 public:
  LinearOperator(Gpu& gpu, const PlanRequest& request)
      : queue_(gpu.queue()),
        cublas_(gpu.cublas),
        bias_(gpu, request),
        rows_per_sample_(request.node().input.area()),
        inputs_(request.node().input.channels),
        outputs_(request.node().output.channels) {}

  std::size_t saved_bytes() const {
    return rounds() ? size_of(queue_.type) * inputs_ * outputs_ : 0;
  }

  void forward(const Operands& operands) override {
    const NvtxRange range("dense forward");
    if (rounds()) {
      from_floats(queue_, inputs_ * outputs_, operands.parameters[0].address(),
                  operands.saved.address());
    }
    cublas_.gemm(input(operands), weights(operands).transpose(), queue_.type,
                 {floats(operands.output()), outputs_}, queue_.type);
    bias_.forward(operands);
  }

  void backward(const Operands& operands) override {
    const NvtxRange range("dense backward");
    bias_.backward(operands);
    const Matrix gradient{floats(operands.output_gradient()), operands.samples * rows_per_sample_,
                          outputs_};
    if (const auto weight = operands.parameter_gradients[0]; !weight.empty()) {
      cublas_.gemm(gradient.transpose(), input(operands), queue_.type, {weight.address(), inputs_},
                   Precision::fp32);
    }
    if (!operands.input_gradient().empty()) {
      cublas_.gemm(gradient, weights(operands), queue_.type,
                   {floats(operands.input_gradient()), inputs_}, queue_.type);
    }
  }

 private:
  bool rounds() const { return queue_.type != Precision::fp32; }
  Matrix input(const Operands& operands) const {
    return {floats(operands.input()), operands.samples * rows_per_sample_, inputs_};
  }
  Matrix weights(const Operands& operands) const {
    return {rounds() ? floats(operands.saved) : operands.parameters[0].address(), outputs_,
            inputs_};
  }

  Queue queue_;
  Cublas& cublas_;
  Bias bias_;
  std::int64_t rows_per_sample_;
  std::int64_t inputs_;
  std::int64_t outputs_;
};

}  // namespace

Plan plan_linear(Gpu& gpu, const PlanRequest& request) {
  auto linear = std::make_unique<LinearOperator>(gpu, request);
  const std::size_t saved_bytes = linear->saved_bytes();
  return skip_frozen_weight(request, {.implementation = std::move(linear),
                                      .saves_input = true,
                                      .saves_output = request.fuses("relu"),
                                      .saved_bytes = saved_bytes});
}

}  // namespace roundel::nn::gpu
