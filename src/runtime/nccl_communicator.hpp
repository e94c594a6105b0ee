// The interface to NCCL. The calls themselves are in cuda/nccl; a build without NCCL links
// no_nccl.cpp instead.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/alltoallv.hpp"
#include "runtime/device.hpp"

namespace roundel {

/// Queues collectives on a Device's stream. No call blocks, so after each one the caller polls
/// poll_async_error() until it is true, before using the communicator or the stream again. Any
/// thread may poll; the other calls are for one thread at a time. Counts are in elements, and NCCL
/// has no 16-bit integers.
class NcclCommunicator {
 public:
  /// One reduce or broadcast of a group. Ranks other than the root use only one of its buffers.
  struct RootedOp {
    const std::byte* source;
    std::byte* target;
    std::size_t count;
    int root;
  };

  /// Aborts the communicator, unless destroy() has been called.
  virtual ~NcclCommunicator() = default;

  /// Throws if the communicator has failed. Otherwise returns whether all calls so far have reached
  /// the stream, and if they have not, yields the core to the thread of NCCL that is making them.
  virtual bool poll_async_error() = 0;

  virtual void allreduce(std::byte* data, std::size_t count, DataType type,
                         Reduction reduction) = 0;
  virtual void reduce(std::span<const RootedOp> parts, DataType type, Reduction reduction) = 0;
  /// Each rank receives `count` elements.
  virtual void reduce_scatter(const std::byte* source, std::byte* target, std::size_t count,
                              DataType type, Reduction reduction) = 0;
  /// The parts' counts are in bytes.
  virtual void broadcast(std::span<const RootedOp> parts) = 0;
  virtual void allgather(const std::byte* source, std::byte* target, std::size_t bytes) = 0;
  /// Does not copy the block that a rank sends to itself.
  virtual void alltoallv(const AlltoallvArgs& args) = 0;

  virtual void finalise() = 0;
  /// May be called once finalise() has been polled to its end.
  virtual void destroy() = 0;
  /// Ends NCCL's kernels, so that their stream moves on. Once no other thread is inside the
  /// communicator, this returns within seconds: false if it had to leave the abort running.
  virtual bool abort() noexcept = 0;
};

/// Returns the NCCL_VERSION_CODE that this build was compiled with, or 0.
int built_nccl_version();
/// Returns an empty string if this build has no NCCL.
std::string loaded_nccl_version();
/// One rank makes the id and passes it to the others. If `deterministic`, the communicator avoids
/// the algorithms whose sums vary from run to run, unless the user has chosen NCCL's algorithms.
std::string new_nccl_id(bool deterministic);
/// Only starts to connect, so the caller has to poll the result.
std::unique_ptr<NcclCommunicator> open_nccl_communicator(const std::string& id, int rank, int size,
                                                         int ordinal, Device& device);

}  // namespace roundel
