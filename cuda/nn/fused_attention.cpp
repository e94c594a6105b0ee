#include "fused_attention.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>

#include "attention_check.hpp"
#include "attention_operands.hpp"

namespace roundel::nn::gpu {
namespace {

/// The engine's passes for one shape, which all layers of that shape share.
class AttentionPasses {
 public:
  AttentionPasses(AttentionEngine& engine, const CudaSettings& settings, Scratch& workspace,
                  const PlanRequest& request)
      : engine_(engine),
        settings_(settings),
        workspace_(workspace),
        shape_(attention_shape_of(request.node())) {
    const std::string fault =
        find_attention_fault(engine, request, settings.precision, settings.deterministic);
    trusted_ = fault.empty();
    if (!trusted_) warn_once("", fault);
  }

  const AttentionShape& shape() const { return shape_; }
  bool trusted() const { return trusted_; }
  std::byte* workspace(std::size_t bytes) { return workspace_.take<std::byte>(bytes); }

  /// Returns null if there is none. The answer never changes, so both passes take the same path.
  AttentionPass* find(int samples, bool backward) {
    const auto [entry, is_new] = passes_.try_emplace({samples, backward});
    if (is_new) entry->second = plan(samples, backward);
    return entry->second.get();
  }

 private:
  std::unique_ptr<AttentionPass> plan(int samples, bool backward) {
    try {
      std::unique_ptr<AttentionPass> pass = engine_.plan(shape_, samples, backward);
      // The plain operator can still take over if the workspace does not fit.
      workspace(pass->workspace_bytes());
      settings_.log(fmt::format("fused attention for {} at batch {}, {}: {} bytes of workspace",
                                description(), samples, backward ? "backward" : "forward",
                                pass->workspace_bytes()));
      return pass;
    } catch (const std::runtime_error& error) {
      warn_once(fmt::format(" at batch {}", samples), error.what());
      return nullptr;
    }
  }

  std::string description() const {
    return fmt::format("{} tokens and {} heads of {}", shape_.length, shape_.heads,
                       shape_.head_size);
  }

  void warn_once(const std::string& where, std::string reason) {
    if (std::exchange(warned_, true)) return;
    std::replace(reason.begin(), reason.end(), '\n', ' ');  // cuDNN's details have several lines.
    settings_.warn(
        fmt::format("cuDNN's fused attention is not used for {}{}, so attention is slower: {}",
                    description(), where, reason));
  }

  AttentionEngine& engine_;
  const CudaSettings& settings_;
  Scratch& workspace_;
  AttentionShape shape_;
  bool trusted_ = false;
  bool warned_ = false;
  std::map<std::pair<int, bool>, std::unique_ptr<AttentionPass>> passes_;
};

class FusedAttention final : public Operator {
 public:
  FusedAttention(AttentionPasses& passes, std::unique_ptr<Operator> plain, int sequence)
      : passes_(passes), plain_(std::move(plain)), sequence_(sequence) {}

  void forward(const Operands& operands) override {
    if (!is_fused(operands)) return plain_->forward(operands);
    AttentionPass& pass = *passes_.find(operands.samples, false);
    pass.run(attention_tensors_of(shape_, operands, false),
             passes_.workspace(pass.workspace_bytes()));
  }

  void backward(const Operands& operands) override {
    if (!is_fused(operands)) return plain_->backward(operands);
    AttentionPass& pass = *passes_.find(operands.samples, true);
    AttentionTensors tensors = attention_tensors_of(shape_, operands, true);
    // The engine writes all three gradients, so those that nothing needs go after its workspace.
    AttentionTensors::Heads& gradients = tensors.input_gradients;
    const std::size_t column_bytes = attention_element_bytes * operands.samples * shape_.length;
    const auto spare = [&](const std::byte* gradient, std::int64_t stride) {
      return gradient == nullptr ? align_up(column_bytes * stride) : 0;
    };
    const std::size_t queries = align_up(pass.workspace_bytes());
    const std::size_t keys = queries + spare(gradients.queries, shape_.query_stride());
    const std::size_t values = keys + spare(gradients.keys, shape_.key_stride());
    const std::size_t end = values + spare(gradients.values, shape_.key_stride());
    std::byte* workspace = passes_.workspace(end == queries ? pass.workspace_bytes() : end);
    if (gradients.queries == nullptr) gradients.queries = workspace + queries;
    if (gradients.keys == nullptr) gradients.keys = workspace + keys;
    if (gradients.values == nullptr) gradients.values = workspace + values;
    pass.run(tensors, workspace);
  }

 private:
  bool is_fused(const Operands& operands) const {
    // No sample is longer than the shape says, so the total shows whether all are full.
    const bool are_full = sequence_ == TensorType::dense ||
                          operands.tokens[sequence_].rows() == operands.samples * shape_.length;
    return are_full && passes_.find(operands.samples, false) != nullptr &&
           (!operands.training || passes_.find(operands.samples, true) != nullptr);
  }

  AttentionPasses& passes_;
  const AttentionShape& shape_ = passes_.shape();
  std::unique_ptr<Operator> plain_;
  int sequence_;
};

struct AttentionPlanner {
  bool suits(const PlanRequest& request) const {
    const auto& op = request.node().attributes<ops::Attention>();
    return op.dropout == 0 && op.cache_length == 0 && std::isfinite(op.scale) &&
           engine->suits(attention_shape_of(request.node()));
  }

  Plan plan(const PlanRequest& request) {
    const AttentionShape shape = attention_shape_of(request.node());
    AttentionPasses& passes =
        by_shape.try_emplace(shape, *engine, settings, workspace, request).first->second;
    Plan result = request.plain_plan(request);
    if (!passes.trusted()) return result;
    result.implementation = std::make_unique<FusedAttention>(
        passes, std::move(result.implementation), request.node().sources[0].type.sequence);
    result.saves_input = result.saves_other_inputs = result.saves_output = true;
    result.saved_bytes = std::max(result.saved_bytes, shape.statistics_bytes(request.capacity));
    return result;
  }

  std::unique_ptr<AttentionEngine> engine;
  const CudaSettings& settings;
  Scratch& workspace;
  std::map<AttentionShape, AttentionPasses> by_shape = {};
};

}  // namespace

std::vector<TunedKernel> make_fused_attention(std::unique_ptr<AttentionEngine> engine,
                                              const CudaSettings& settings, Scratch& workspace) {
  const auto planner =
      std::make_shared<AttentionPlanner>(AttentionPlanner{std::move(engine), settings, workspace});
  const auto plan = std::bind_front(&AttentionPlanner::plan, planner);
  const auto suits = std::bind_front(&AttentionPlanner::suits, planner);
  return {{{"attention"}, plan, suits}, {{"causal_attention"}, plan, suits}};
}

}  // namespace roundel::nn::gpu
