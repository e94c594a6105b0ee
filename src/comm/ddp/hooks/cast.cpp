// Compresses float32 to float16 or bfloat16 around another hook, like fp16_compress_wrapper in
// PyTorch. The FusionBufferReducer casts as it packs the fusion buffer, which saves a pass over the
// tensors.
#include <utility>

#include "comm/ddp/hooks/comm_hook.hpp"

namespace roundel {

class CastHook final : public CommHook {
 public:
  explicit CastHook(HookPointer inner) : inner_(std::move(inner)) {}

  void run(const HookCall& call) override {
    HookCall packed = call;
    packed.bucket = nullptr;  // A reduction in the bucket's memory would skip the cast.
    inner_->run(packed);
  }

  std::size_t payload_bytes(std::size_t bytes,
                            std::span<const std::size_t> gradients) const override {
    return inner_->payload_bytes(bytes, gradients) / 2;
  }

 private:
  HookPointer inner_;
};

HookPointer make_cast_hook(HookPointer inner) {
  return std::make_shared<CastHook>(std::move(inner));
}

}  // namespace roundel
