#include "operators.hpp"

namespace roundel::nn::gpu {
namespace {

class BatchNormOperator final : public Operator {
 public:
  BatchNormOperator(Gpu& gpu, const NormFusion& fusion) : gpu_(gpu), fusion_(fusion) {}

  void forward(const Operands& operands) override {
    const NvtxRange range("batch norm forward");
    const NormPass pass{gpu_.queue(), {fusion_, operands}, Direction::forward};
    if (pass.norm.batch_statistics) {
      sum_and_prepare(pass, operands);
    } else {
      prepare_norm(pass);
    }
    apply_norm(pass);
  }

  void backward(const Operands& operands) override {
    const NvtxRange range("batch norm backward");
    const Activations to_addend = operands.input_gradients.back();
    const NormPass pass{gpu_.queue(),
                        {fusion_, operands},
                        Direction::backward,
                        (to_addend.empty() ? operands.output_gradient() : to_addend).address()};
    sum_and_prepare(pass, operands);
    if (!operands.input_gradient().empty()) apply_norm(pass);
  }

 private:
  void sum_and_prepare(const NormPass& pass, const Operands& operands) {
    const bool alone = operands.sum_over_ranks == nullptr || !pass.norm.batch_statistics;
    sum_norm_terms(pass, alone, gpu_.terms, gpu_.partial_sums);
    if (alone) return;
    synchronise(operands, pass.norm);
    prepare_norm(pass);
  }

  Gpu& gpu_;
  NormFusion fusion_;
};

}  // namespace

Plan plan_batch_norm(Gpu& gpu, const PlanRequest& request) {
  const NormFusion fusion(request);
  return fusion.plan(std::make_unique<BatchNormOperator>(gpu, fusion));
}

}  // namespace roundel::nn::gpu
