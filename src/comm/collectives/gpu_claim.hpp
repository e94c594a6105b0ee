// Who in this process communicates through a GPU. NCCL deadlocks unless all ranks start its kernels
// in one order, which the coordinators of two contexts do not agree on, and CUDA-aware MPI must not
// run beside it either. So NCCL needs a GPU to itself, while users of CUDA-aware MPI may share one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace roundel {

enum class GpuUser : std::uint8_t { nccl, cuda_aware_mpi };

/// The claim lasts as long as any copy of this.
using GpuClaim = std::shared_ptr<const GpuUser>;

/// Null if another context's claim is in the way. Any thread may call it.
inline GpuClaim claim_gpu(int ordinal, GpuUser user) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<const GpuUser>> claims;
  const std::lock_guard lock(mutex);
  if (GpuClaim held = claims[ordinal].lock()) {
    return *held == GpuUser::nccl || user == GpuUser::nccl ? nullptr : held;
  }
  GpuClaim claim = std::make_shared<GpuUser>(user);
  claims[ordinal] = claim;
  return claim;
}

}  // namespace roundel
