// Linear layers. The GEMM reads and writes PyTorch's layout directly. In 16 bits it reads
// a rounded copy of the weights, and still writes their gradient as floats.
#include "bias.hpp"
#include "cublas.hpp"
#include "layout_kernels.hpp"

namespace roundel::nn::gpu {
namespace {

class LinearOperator final : public Operator {
 public:
  LinearOperator(Gpu& gpu, Cublas& cublas, const PlanRequest& request)
      : queue_(gpu.queue()),
        cublas_(cublas),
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
    cublas_.gemm(input(operands), weights(operands).transpose(),
                 {operands.output().address(), queue_.type, outputs_});
    bias_.forward(operands);
  }

  void backward(const Operands& operands) override {
    const NvtxRange range("dense backward");
    bias_.backward(operands);
    const TypedMatrix gradient{operands.output_gradient().address(), queue_.type,
                               operands.samples * rows_per_sample_, outputs_};
    cublas_.gemm(gradient.transpose(), input(operands),
                 {operands.parameter_gradients[0].address(), Precision::fp32, inputs_});
    if (!operands.input_gradient().empty()) {
      cublas_.gemm(gradient, weights(operands),
                   {operands.input_gradient().address(), queue_.type, inputs_});
    }
  }

 private:
  bool rounds() const { return queue_.type != Precision::fp32; }
  TypedMatrix input(const Operands& operands) const {
    return {operands.input().address(), queue_.type, operands.samples * rows_per_sample_, inputs_};
  }
  TypedMatrix weights(const Operands& operands) const {
    const void* exact = operands.parameters[0].address();
    return {rounds() ? operands.saved.address() : exact, queue_.type, outputs_, inputs_};
  }

  Queue queue_;
  Cublas& cublas_;
  Bias bias_;
  std::int64_t rows_per_sample_;
  std::int64_t inputs_;
  std::int64_t outputs_;
};

}  // namespace

Plan plan_linear(Gpu& gpu, Cublas& cublas, const PlanRequest& request) {
  auto linear = std::make_unique<LinearOperator>(gpu, cublas, request);
  const std::size_t saved_bytes = linear->saved_bytes();
  return {.implementation = std::move(linear),
          .saves_input = true,
          .saves_output = request.fuses("relu"),
          .saved_bytes = saved_bytes};
}

}  // namespace roundel::nn::gpu
