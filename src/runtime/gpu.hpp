// What a GPU back end provides. The build links cuda/, or no_gpu.cpp, which finds no GPUs.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/device.hpp"
#include "runtime/parcels.hpp"

namespace roundel {

/// Collectives among GPUs (NCCL), queued on the Device's stream. No call blocks, and after each the
/// caller polls settled() before it uses the group or the stream again. Any thread may call
/// settled(); the rest is for one thread at a time. There are no 16-bit integers, and counts are
/// in elements.
class DeviceGroup {
 public:
  /// Part of a rooted operation. On ranks other than the root only one of its ends is used.
  struct Rooted {
    const std::byte* source;
    std::byte* target;
    std::size_t count;
    int root;
  };

  /// Aborts, unless destroy() has been called.
  virtual ~DeviceGroup() = default;

  /// Whether the calls so far have reached the stream. If not, it yields the core to the thread
  /// that is making them. Throws if the group has failed.
  virtual bool settled() = 0;

  virtual void allreduce(std::byte* data, std::size_t count, DataType type,
                         Reduction reduction) = 0;
  virtual void reduce(std::span<const Rooted> parts, DataType type, Reduction reduction) = 0;
  /// Each rank gets `count` elements.
  virtual void reduce_scatter(const std::byte* source, std::byte* target, std::size_t count,
                              DataType type, Reduction reduction) = 0;
  /// Of bytes.
  virtual void broadcast(std::span<const Rooted> parts) = 0;
  virtual void allgather(const std::byte* source, std::byte* target, std::size_t bytes) = 0;
  /// Leaves out a rank's parcel to itself.
  virtual void exchange(const Parcels& parcels) = 0;

  virtual void finalise() = 0;
  /// After finalise() has settled.
  virtual void destroy() = 0;
  /// Ends the group's kernels, so that their stream moves on. Once no other thread is inside the
  /// group, it returns within seconds, with false if it had to leave the abort running.
  virtual bool abort() noexcept = 0;
};

struct GpuInventory {
  int count = 0;
  std::string why_none;
};

struct GpuIdentity {
  std::string uuid;  ///< Ordinals differ between processes; this does not.
  std::string model;
};

/// Neither of these takes any memory on a GPU.
GpuInventory find_gpus();
GpuIdentity identify_gpu(int ordinal);

/// Selects it on the calling thread. Throws if the build has no code for it.
std::unique_ptr<Device> open_gpu(int ordinal);

/// Empty if this build has no NCCL.
std::string device_group_version();
/// Made by one member of a group, and passed to the rest. If `deterministic`, the group avoids the
/// algorithms whose sums do not repeat, unless the user has chosen NCCL's algorithms.
std::string new_device_group_id(bool deterministic);
/// Starts to connect; poll settled().
std::unique_ptr<DeviceGroup> open_device_group(const std::string& id, int rank, int size,
                                               int ordinal, Device& device);

}  // namespace roundel
