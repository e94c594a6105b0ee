// What the GPU paths share: the device, its buffers, and the NCCL group if there is one.
#pragma once

#include <memory>

#include "comm/collectives/collectives.hpp"
#include "comm/collectives/gpu_claim.hpp"
#include "comm/transport/fabric.hpp"
#include "runtime/gpu.hpp"

namespace roundel {

class GpuCollectives : public Collectives {
 public:
  struct Parts {
    Device& device;
    Fabric& fabric;
    /// For waits on the GPU, which may be behind any amount of the program's own work.
    Supervisor& supervisor;
    std::size_t fusion_threshold;
  };

  /// The size of the fusion buffer, and of the largest transfer that is usual.
  static std::size_t bucket_bytes(std::size_t fusion_threshold);

  /// Freeing device memory waits for the GPU, so a group that is still open is aborted first.
  ~GpuCollectives() override {
    if (group_ && !group_->abort()) device_.abandon();
  }

  Device& device() final { return device_; }
  BucketMemory allocate_buckets(std::size_t bytes) final;
  std::span<std::byte> fusion_buffer() final { return {fusion_buffer_.get(), fusion_bytes_}; }
  Allocation scratch(std::size_t bytes) final { return device_.allocate_scratch(bytes); }
  bool reduces_directly(const ReduceRule& rule, std::size_t tensors) const final;
  void synchronise() final;
  void copy_now(void* target, const void* source, std::size_t bytes) final;

  /// Throws if NCCL has failed in the background. Any thread may call it.
  void check_group();
  /// After the stream's work has ended. Another context may then use NCCL on this GPU.
  void close_group();
  /// After a failure: ends NCCL's kernels and lets the stream run dry, so that callers can have
  /// their memory back. Returns false if that takes too long; the device must then be abandoned.
  /// A call to CUDA or NCCL that is stuck, on any thread, can still keep it from returning.
  bool abort() noexcept;

 protected:
  GpuCollectives(const Parts& parts, std::unique_ptr<DeviceGroup> group, GpuClaim claim);

  /// Follows every call on the group: until then its work may not be on the stream.
  void settle();
  void await(Event& event);

  /// NCCL's min and max of floats drop a NaN, which ours must spread. So such floats travel as
  /// integer keys of the same order. 16-bit floats have been widened by then.
  static bool needs_keys(const ReduceRule& rule);
  /// Returns the rule by which to reduce the keys. The target may be the source.
  ReduceRule to_keys(const std::byte* source, std::byte* target, std::size_t bytes,
                     const ReduceRule& rule);
  void from_keys(std::byte* data, std::size_t bytes, const ReduceRule& rule);
  /// Calls `reduce` with the rule by which to reduce `data` in place, as keys if need be.
  template <class Reduce>
  void spreading_nans(std::byte* data, std::size_t bytes, const ReduceRule& rule, Reduce reduce) {
    const bool as_keys = needs_keys(rule);
    reduce(as_keys ? to_keys(data, data, bytes, rule) : rule);
    if (as_keys) from_keys(data, bytes, rule);
  }

  Device& device_;
  Fabric& fabric_;
  std::unique_ptr<DeviceGroup> group_;

 private:
  Supervisor& supervisor_;
  std::size_t fusion_bytes_;
  Allocation fusion_buffer_;
  GpuClaim claim_;
};

}  // namespace roundel
