// Executes one transfer, which is a negotiated operation or several fused ones, on the host or the
// GPU. Only the thread that drives the engine calls it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "comm/ddp/hooks/hook_registry.hpp"
#include "comm/engine/operation.hpp"
#include "comm/engine/process_group.hpp"

namespace roundel::detail {

class Executor {
 public:
  explicit Executor(ProcessGroup& group);

  /// `contributors` is the number of ranks that have not joined. Returns the event that ends the
  /// transfer on a GPU, or null on the host. All ranks throw a MismatchError before any write.
  EventPointer run(std::span<const OperationPointer> batch, int contributors);
  /// The size of this rank's contribution to the transfer, after any compression.
  std::size_t payload_bytes(std::span<const OperationPointer> batch) const;
  /// Makes the neutral operation that a joined rank runs for a request that it never made.
  OperationPointer make_joined_rank_input(const protocol::Request& request);

 private:
  FusionBufferReducer& reducer_for(Memory memory) {
    return memory == Memory::host ? host_reducer_ : *gpu_reducer_;
  }
  /// Also collects the batch's tensors in `tensors_`, each with its scale.
  ReducePlan plan_reduction(std::span<const OperationPointer> batch, int contributors);
  void dispatch(std::span<const OperationPointer> batch, int contributors);
  void run_hook(std::span<const OperationPointer> batch, int contributors);
  void broadcast(std::span<const OperationPointer> batch);
  void reduce_scatter(const OperationPointer& operation, int contributors);
  void scatter(const Operation& operation);
  void exchange_rows(Operation& operation);
  void allreduce_sparse(Operation& operation, int contributors);
  /// Returns the input, or a copy of it if writing `output` would overwrite it.
  const std::byte* safe_input(const Operation& operation, const Tensor& output, bool in_place);

  ProcessGroup& group_;
  HookRegistry hooks_;  ///< Serves the operations that have no bucket to bring a hook.
  FusionBufferReducer host_reducer_;
  std::optional<FusionBufferReducer> gpu_reducer_;
  std::vector<Conversion> tensors_;
  Allocation input_copy_;
};

}  // namespace roundel::detail
