// One submitted operation, shared by its handle and the engine.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "comm/collectives/collectives.hpp"
#include "comm/collectives/power_sgd.hpp"
#include "comm/protocol/request.hpp"
#include "roundel/rows.hpp"

namespace roundel::detail {

class Job;

/// The rest of an operation that returns rows.
struct RowWork {
  std::vector<std::int64_t> rows_to_rank;
  std::optional<Tensor> output;
  std::vector<std::int64_t> indices;  ///< For a sparse allreduce.
  SparseRows result;
  bool discarded = false;  ///< The rank has joined, and nobody reads the result.
};

/// Elements of a caller's tensor that one rank owns, and their place in a sharded bucket.
struct OwnedRun {
  int owner;
  std::size_t offset;  ///< In the buckets' memory.
  std::byte* data;
  std::size_t count;
};

/// The rest of an operation on a gradient bucket, whose memory thus outlives its Gradients.
struct BucketWork {
  BucketMemory memory;
  Range bytes;
  std::size_t payload = 0;  ///< What the statistics count for it.
  std::shared_ptr<PowerSgd> power_sgd{};
  std::vector<std::size_t> matrices{};  ///< Of `power_sgd`.
  std::vector<OwnedRun> gathered{};
};

struct Operation {
  protocol::Request request;
  /// Where each tensor is read and written. An operation that returns rows has one, with no target.
  std::vector<Conversion> tensors;
  double weight = 1;
  /// The engine lets go of it before `done`, so that the caller is the one to free the result.
  std::shared_ptr<RowWork> rows;
  std::unique_ptr<BucketWork> bucket;
  Allocation stand_in_memory;
  /// For a declaration: runs on all ranks at once, in the thread that is driving the engine.
  std::function<void(Job&)> declare;
  /// On a GPU, the points after which its tensors may be touched.
  std::vector<EventPointer> inputs_ready;
  /// As they stood at submission, to tell later whether the caller is unwinding.
  int uncaught_exceptions = std::uncaught_exceptions();

  /// The engine writes these, and then sets `done`. On the host it touches the tensors no more; on
  /// a GPU the work is queued, and ends at `finished`.
  std::exception_ptr error;
  EventPointer finished;
  int last_joined = -1;
  std::atomic<bool> done{false};

  /// The size of this rank's contribution, after any compression.
  std::size_t payload_bytes() const {
    if (bucket) return bucket->payload;
    std::size_t count = 0;
    for (const Conversion& tensor : tensors) count += tensor.count;
    const bool halved = request.signature.compression != Compression::none;
    return count * size_of(request.signature.type) / (halved ? 2 : 1);
  }
};

using OperationPointer = std::shared_ptr<Operation>;

}  // namespace roundel::detail
