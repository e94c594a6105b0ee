// Carries out one transfer: an agreed operation, or several fused, on the host or the GPU. For the
// driving thread.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "comm/collectives/reducer.hpp"
#include "comm/engine/job.hpp"
#include "comm/engine/operation.hpp"

namespace roundel::detail {

class Transfers {
 public:
  explicit Transfers(Job& job);

  /// `contributors` is the number of ranks that have not joined. A MismatchError is thrown on all
  /// ranks, before any tensor is written.
  /// Returns where the transfer ends on the GPU; null on the host, where it is over.
  EventPointer run(std::span<const OperationPointer> batch, int contributors);

  /// What a joined rank runs in the place of a request that it never made.
  OperationPointer stand_in_for(const protocol::Request& request);

 private:
  Reducer& reducer_for(Memory memory);
  /// Also collects the batch's tensors, each with its scale.
  ReducePlan plan_reduction(std::span<const OperationPointer> batch, int contributors);
  /// Whether it is a gradient bucket that need not pass through the fusion buffer.
  bool reduces_in_place(const Operation& operation) const;
  /// This rank's share of the total weight, if the planned bucket is a weighted average.
  std::optional<double> bucket_scale(const ReducePlan& plan) const;
  void allreduce(std::span<const OperationPointer> batch, int contributors);
  void scatter_bucket(const OperationPointer& operation, int contributors);
  void gather_bucket(const Operation& operation);
  void broadcast(std::span<const OperationPointer> batch);
  void reduce_scatter(const OperationPointer& operation, int contributors);
  void exchange_rows(Operation& operation);
  void allreduce_sparse(Operation& operation, int contributors);
  /// The input, or a copy of it if writing `output` would spoil it.
  const std::byte* safe_input(const Operation& operation, const Tensor& output, bool in_place);

  Job& job_;
  Reducer host_reducer_;
  std::optional<Reducer> gpu_reducer_;
  std::vector<Conversion> tensors_;
  Allocation input_copy_;
};

}  // namespace roundel::detail
