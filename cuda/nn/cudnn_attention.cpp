#include "cudnn_attention.hpp"

#include "cudnn/attention_graphs.hpp"
#include "operators.hpp"

namespace roundel::nn::gpu {
namespace {

/// The workspace holds the graph's temporary tensors, and then the engine's own memory.
class CudnnAttentionPass final : public AttentionPass {
 public:
  CudnnAttentionPass(Gpu& gpu, CudnnPlan plan, std::size_t softmax_bytes, std::size_t sum_bytes)
      : gpu_(gpu),
        plan_(std::move(plan)),
        softmax_bytes_(align_up(softmax_bytes)),
        sum_bytes_(align_up(sum_bytes)) {}

  std::size_t workspace_bytes() const override {
    return softmax_bytes_ + sum_bytes_ + plan_.workspace_bytes();
  }

  void run(const AttentionTensors& tensors, std::byte* workspace) override {
    const NvtxRange range("fused attention");
    namespace id = attention_id;
    std::byte* sums = workspace + softmax_bytes_;
    plan_.bind(id::queries, tensors.inputs.queries);
    plan_.bind(id::keys, tensors.inputs.keys);
    plan_.bind(id::values, tensors.inputs.values);
    plan_.bind(id::output, tensors.output);
    plan_.bind(id::statistics, tensors.statistics);
    plan_.bind(id::output_gradient, tensors.output_gradient);
    plan_.bind(id::query_gradient, tensors.input_gradients.queries);
    plan_.bind(id::key_gradient, tensors.input_gradients.keys);
    plan_.bind(id::value_gradient, tensors.input_gradients.values);
    plan_.bind(id::softmax_sums, workspace);
    plan_.bind(id::query_gradient_sums, sums);
    // From 9.6 on, cuDNN clears these sums itself.
    if (sum_bytes_ > 0 && cudnnGetVersion() < 90600) {
      gpu_.device->fill(sums, sum_bytes_, 0, gpu_.stream);
    }
    plan_.run(sums + sum_bytes_);
  }

 private:
  Gpu& gpu_;
  CudnnPlan plan_;
  std::size_t softmax_bytes_;
  std::size_t sum_bytes_;
};

class CudnnAttention final : public AttentionEngine {
 public:
  explicit CudnnAttention(Gpu& gpu) : gpu_(gpu) {}

  bool suits(const AttentionShape& shape) const override {
    return cudnn_attention_suits(shape, gpu_.queue().type, gpu_.generation, cudnnGetVersion());
  }

  std::unique_ptr<AttentionPass> plan(const AttentionShape& shape, int samples,
                                      bool backward) override {
    if (!handle_) handle_ = make_cudnn_handle(gpu_.stream);
    const Precision type = gpu_.queue().type;
    const bool deterministic = gpu_.settings.deterministic;
    if (!backward) {
      CudnnPlan forward(handle_.get(), attention_forward_graph(shape, samples, type),
                        deterministic);
      return std::make_unique<CudnnAttentionPass>(gpu_, std::move(forward), 0, 0);
    }
    int minor = 0;
    check_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu_.settings.gpu),
               "cudaDeviceGetAttribute");
    CudnnPlan chosen(
        handle_.get(), attention_backward_graph(shape, samples, type, deterministic), deterministic,
        deterministic ? deterministic_backward_engine(gpu_.generation, minor) : std::nullopt);
    const std::size_t per_query = shape.statistics_bytes(samples);
    return std::make_unique<CudnnAttentionPass>(gpu_, std::move(chosen), per_query,
                                                deterministic ? 0 : per_query * shape.head_size);
  }

 private:
  Gpu& gpu_;
  CudnnOwner<cudnnContext> handle_{nullptr, cudnnDestroy};  ///< Most models never need it.
};

}  // namespace

bool cudnn_attention_suits(const AttentionShape& shape, Precision type, int generation,
                           std::size_t cudnn_version) {
  if (type == Precision::fp32 || generation < ampere) return false;
  // NVIDIA lists bugs in the attention of 9.10.0 and 9.10.1.
  if (cudnn_version < 90000 || cudnn_version == 91000 || cudnn_version == 91001) return false;
  // Up to 9.15.0, the backward pass needs a padding mask for a partial tile of keys.
  if (cudnn_version <= 91500 && shape.length % 128 != 0) return false;
  return shape.length > 1 && shape.head_size % 8 == 0 && shape.head_size <= 128;
}

std::unique_ptr<AttentionEngine> make_cudnn_attention(Gpu& gpu) {
  return std::make_unique<CudnnAttention>(gpu);
}

}  // namespace roundel::nn::gpu
