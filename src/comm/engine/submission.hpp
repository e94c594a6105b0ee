// Builds operations from callers' arguments, on any thread. Bad arguments throw UsageError.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/engine/operation.hpp"
#include "comm/engine/process_group.hpp"
#include "roundel/gradients.hpp"

namespace roundel::detail {

/// Checks a declared gradient, and describes its reduction as if it had a bucket to itself.
protocol::Request gradient_request(const ProcessGroup& group, const GradientSpec& spec,
                                   const GradientOptions& options);

OperationPointer make_allreduce(const ProcessGroup& group, std::string name,
                                std::span<const Tensor> tensors, const ReduceOptions& how);
OperationPointer make_allreduce(const ProcessGroup& group, std::string name,
                                const ConstTensor& input, const Tensor& output,
                                const ReduceOptions& how);
OperationPointer make_sparse_allreduce(const ProcessGroup& group, std::string name,
                                       std::vector<std::int64_t> indices, const ConstTensor& values,
                                       Reduction reduction);
OperationPointer make_broadcast(const ProcessGroup& group, std::string name,
                                std::span<const Tensor> tensors, int root);
OperationPointer make_allgather(const ProcessGroup& group, std::string name,
                                const ConstTensor& input, const std::optional<Tensor>& output);
OperationPointer make_reduce_scatter(const ProcessGroup& group, std::string name,
                                     const ConstTensor& input, const ReduceOptions& how,
                                     const std::optional<Tensor>& output);
OperationPointer make_alltoall(const ProcessGroup& group, std::string name,
                               const ConstTensor& input, std::vector<std::int64_t> splits,
                               const std::optional<Tensor>& output);
OperationPointer make_reduce(const ProcessGroup& group, std::string name, const Tensor& tensor,
                             int root, const ReduceOptions& how);
OperationPointer make_gather(const ProcessGroup& group, std::string name, const ConstTensor& input,
                             int root, const std::optional<Tensor>& output);
OperationPointer make_scatter(const ProcessGroup& group, std::string name,
                              const std::optional<ConstTensor>& input, const Tensor& output,
                              int root);
OperationPointer make_send(const ProcessGroup& group, const ConstTensor& tensor, int destination,
                           int tag);
OperationPointer make_recv(const ProcessGroup& group, const Tensor& tensor, int source, int tag);
OperationPointer make_barrier(const ProcessGroup& group, std::string name);
OperationPointer make_declaration(std::string name, std::function<void(ProcessGroup&)> declare);

}  // namespace roundel::detail
