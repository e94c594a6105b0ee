// What the NCCL and staged collectives have in common: the device, its buffers, and the NCCL
// communicator if there is one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "comm/collectives/host_collectives.hpp"
#include "comm/collectives/launch_order.hpp"
#include "runtime/nccl_communicator.hpp"

namespace roundel {

enum class GpuUser : std::uint8_t { nccl, cuda_aware_mpi };

/// The right to communicate through a GPU. It lasts as long as any copy of the pointer.
using GpuClaim = std::shared_ptr<const GpuUser>;

/// Returns null if the claim of another context in this process conflicts. NCCL deadlocks unless
/// all ranks start its kernels in one order, which two contexts do not agree on, and CUDA-aware MPI
/// must not run beside it either. So NCCL needs a GPU to itself, while users of CUDA-aware MPI may
/// share one. Process sets need no claim, since they follow a LaunchOrder. Any thread may call
/// this.
GpuClaim claim_gpu(int ordinal, GpuUser user);

class GpuCollectives : public Collectives {
 public:
  struct Parts {
    Device& device;
    CommHierarchy& hierarchy;
    /// This governs waits for the GPU, which may be behind any amount of the program's own work.
    WaitPolicy& wait_policy;
    std::size_t fusion_threshold;
  };

  /// Returns the size of the fusion buffer, which is also that of the largest usual transfer.
  static std::size_t bucket_bytes(std::size_t fusion_threshold);

  GpuCollectives(const Parts& parts, std::unique_ptr<NcclCommunicator> nccl, GpuClaim claim);
  /// Freeing device memory waits for the GPU, so NCCL is aborted first if it is still open.
  ~GpuCollectives() override {
    if (nccl_ && !nccl_->abort()) device_.abandon();
  }

  Device& device() final { return device_; }
  BucketMemory allocate_buckets(std::size_t bytes) final;
  std::span<std::byte> fusion_buffer() final { return {fusion_buffer_.get(), fusion_bytes_}; }
  Allocation scratch(std::size_t bytes) final { return device_.allocate_scratch(bytes); }
  bool reduces_directly(const ReduceRule& rule, std::size_t tensors) const final;
  void synchronize() final;
  void copy_now(void* target, const void* source, std::size_t bytes) final;

  /// Collective. With NCCL, makes launch_order(), which this group and its process sets follow.
  void share_gpu();
  std::shared_ptr<LaunchOrder> launch_order() const {
    return launch_order_ ? launch_order_->order() : nullptr;
  }
  void follow(LaunchOrder::Member member) { launch_order_.emplace(std::move(member)); }
  /// Collective. Every call that may reach NCCL must be made by such a `launch`.
  template <class Launch>
  void in_turn(Launch launch) {
    launch_order_ ? launch_order_->in_turn(launch) : launch();
  }

  /// Throws if NCCL has failed in the background. Any thread may call it.
  void check_async_error();
  /// Closes NCCL, so that another context may use it on this GPU. The stream must be idle.
  void close_nccl();
  /// After a failure, ends NCCL's kernels and waits for the stream to drain, so that callers can
  /// have their memory back. Returns false if that takes too long; the device must then be
  /// abandoned. A call to CUDA or NCCL that is stuck, on any thread, can still keep this from
  /// returning.
  bool abort() noexcept;

 protected:
  /// Must follow every call to NCCL, whose non-blocking calls return before their work is enqueued.
  void finish_enqueue();
  void await_event(Event& event);

  /// NCCL's min and max of floats drop a NaN, but ours must propagate it. So such floats travel as
  /// integer keys that sort in the same order. 16-bit floats have been widened by then.
  static bool needs_keys(const ReduceRule& rule);
  /// Returns the rule by which to reduce the keys. The target may be the source.
  ReduceRule to_keys(const std::byte* source, std::byte* target, std::size_t bytes,
                     const ReduceRule& rule);
  void from_keys(std::byte* data, std::size_t bytes, const ReduceRule& rule);
  /// Calls `reduce` with the rule by which to reduce `data` in place, as keys if need be.
  template <class Reduce>
  void reduce_preserving_nans(std::byte* data, std::size_t bytes, const ReduceRule& rule,
                              Reduce reduce) {
    const bool as_keys = needs_keys(rule);
    reduce(as_keys ? to_keys(data, data, bytes, rule) : rule);
    if (as_keys) from_keys(data, bytes, rule);
  }

  Device& device_;
  CommHierarchy& hierarchy_;
  std::unique_ptr<NcclCommunicator> nccl_;

 private:
  WaitPolicy& wait_policy_;
  std::size_t fusion_bytes_;
  Allocation fusion_buffer_;
  GpuClaim claim_;
  std::optional<LaunchOrder::Member> launch_order_;
};

std::unique_ptr<GpuCollectives> make_nccl_collectives(const GpuCollectives::Parts& parts,
                                                      std::unique_ptr<NcclCommunicator> nccl,
                                                      GpuClaim claim);
/// `local` is null on all ranks or on none. Without it, a `claim` lets MPI move device memory.
std::unique_ptr<GpuCollectives> make_staged_collectives(const GpuCollectives::Parts& parts,
                                                        std::unique_ptr<NcclCommunicator> local,
                                                        const GpuClaim& claim,
                                                        HostCollectives& host);

}  // namespace roundel
