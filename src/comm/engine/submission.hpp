// Builds operations from callers' arguments, throwing UsageError for bad ones. Any thread.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/engine/job.hpp"
#include "comm/engine/operation.hpp"
#include "roundel/gradients.hpp"

namespace roundel::detail {

/// Checks everything but the memory's address.
protocol::Request gradient_request(const Job& job, const GradientSpec& spec, Memory memory,
                                   const ReduceOptions& how);

OperationPointer make_allreduce(const Job& job, std::string name, std::span<const Tensor> tensors,
                                const ReduceOptions& how);
OperationPointer make_allreduce(const Job& job, std::string name, const ConstTensor& input,
                                const Tensor& output, const ReduceOptions& how);
OperationPointer make_sparse_allreduce(const Job& job, std::string name,
                                       std::vector<std::int64_t> indices, const ConstTensor& values,
                                       Reduction reduction);
OperationPointer make_broadcast(const Job& job, std::string name, std::span<const Tensor> tensors,
                                int root);
OperationPointer make_allgather(const Job& job, std::string name, const ConstTensor& input,
                                const std::optional<Tensor>& output);
OperationPointer make_reduce_scatter(const Job& job, std::string name, const ConstTensor& input,
                                     const ReduceOptions& how, const std::optional<Tensor>& output);
OperationPointer make_alltoall(const Job& job, std::string name, const ConstTensor& input,
                               std::vector<std::int64_t> splits,
                               const std::optional<Tensor>& output);
OperationPointer make_barrier(const Job& job, std::string name);

}  // namespace roundel::detail
