#include "comm/engine/submission.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "comm/ddp/hooks/hook_registry.hpp"
#include "runtime/elements.hpp"

namespace roundel::detail {
namespace {

using protocol::Kind;

/// Fills in one operation, and puts the operation's name before each error.
class OperationBuilder {
 public:
  OperationBuilder(const ProcessGroup& group, std::string name, Kind kind) : group_(group) {
    operation_->request.name = std::move(name);
    signature().kind = kind;
    if (operation_->request.name.find('\0') != std::string::npos) {
      throw UsageError("an operation's name must not hold a null character");
    }
  }

  protocol::Signature& signature() { return operation_->request.signature; }
  Operation& operation() { return *operation_; }

  [[noreturn]] void refuse(const std::string& cause) {
    throw UsageError(describe(operation_->request) + ": " + cause);
  }

  void set_type_and_shape(DataType type, const Shape& shape, Memory memory) {
    signature().type = type;
    signature().shape = shape;
    signature().memory = memory;
    refuse_if_throws([&] { signature().bytes(); });
    if (memory == Memory::device && group_.gpu() == nullptr) {
      refuse("it is in device memory, but the context has no GPU. Set Options::device.");
    }
  }

  void set_reduction(const ReduceOptions& how, bool declared = false) {
    refuse_if_throws([&] { to_string(how.reduction); });
    const DataType type = signature().type;
    const bool weighted = how.reduction == Reduction::weighted_average;
    if (type == DataType::boolean && how.reduction == Reduction::average) {
      refuse(R"(booleans have no average. Use max for "any" or min for "all".)");
    }
    if (!is_float(type) && (weighted || how.prescale != 1 || how.postscale != 1)) {
      refuse(
          fmt::format("only floats can be scaled or weighted, and it holds {}", to_string(type)));
    }
    if (!std::isfinite(how.prescale) || !std::isfinite(how.postscale)) {
      refuse("its prescale and postscale must be finite");
    }
    if (weighted && !(std::isfinite(how.weight) && how.weight >= 0)) {
      refuse(fmt::format("its weight is {}, but must be finite and not negative", how.weight));
    }
    signature().reduction = how.reduction;
    signature().compression = how.compression;
    refuse_if_throws([&] { check_hook(signature(), declared); });
    signature().algorithm = group_.options().algorithm;
    signature().prescale = how.prescale;
    signature().postscale = how.postscale;
    operation_->weight = how.weight;
    for (Conversion& tensor : operation_->tensors) tensor.scale = how.prescale;
  }

  void check_rank(int rank, const char* role) {
    if (rank >= 0 && rank < group_.size()) return;
    refuse(fmt::format("the {} is {}, but the ranks are 0 to {}", role, rank, group_.size() - 1));
  }

  void set_root(int root) {
    check_rank(root, "root");
    signature().root = root;
  }

  void take_in_place(std::span<const Tensor> tensors) {
    if (tensors.empty()) return;
    set_type_and_shape(tensors[0].type(), tensors[0].shape(), tensors[0].memory());
    for (const Tensor& tensor : tensors) {
      if (&tensor != tensors.data()) signature().further_shapes.push_back(tensor.shape());
      const std::size_t count = check_tensor(tensor, tensors.size() > 1 ? "a tensor" : "its data");
      auto* data = static_cast<std::byte*>(tensor.data());
      operation_->tensors.push_back({data, data, count});
    }
  }

  /// Memory that is reduced twice in one transfer would end up different on each rank.
  void refuse_overlaps() {
    if (operation_->tensors.size() < 2) return;
    std::vector<Conversion> tensors = operation_->tensors;
    std::erase_if(tensors, [](const Conversion& tensor) { return tensor.count == 0; });
    std::sort(tensors.begin(), tensors.end(),
              [](const auto& a, const auto& b) { return std::less<>()(a.source, b.source); });
    const std::size_t width = size_of(signature().type);
    const auto overlapping = [&](const Conversion& a, const Conversion& b) {
      return overlap(a.source, a.count * width, b.source, b.count * width);
    };
    if (std::adjacent_find(tensors.begin(), tensors.end(), overlapping) == tensors.end()) return;
    refuse("two of its tensors share memory. List tied weights once.");
  }

  void take_input(const ConstTensor& input) {
    set_type_and_shape(input.type(), input.shape(), input.memory());
    operation_->tensors.push_back(
        {static_cast<const std::byte*>(input.data()), nullptr, check_tensor(input, "its input")});
  }

  /// Returns the shape of a row.
  Shape take_rows(const ConstTensor& input, const std::optional<Tensor>& output) {
    take_input(input);
    if (input.shape().empty()) refuse("a scalar has no rows. Give it the shape [1].");
    Shape row(input.shape().begin() + 1, input.shape().end());
    operation_->rows = std::make_shared<RowWork>();
    operation_->rows->output = output;
    if (output) {
      const std::int64_t rows = output->shape().empty() ? 0 : output->shape()[0];
      take_output(*output, with_rows(rows, row));
    }
    return row;
  }

  void take_output(const Tensor& output, const Shape& needed) {
    check_tensor(output, "its output");
    if (output.shape() == needed) return;
    refuse(fmt::format("its output has the shape {}, but must have {}", to_string(output.shape()),
                       to_string(needed)));
  }

  /// Follows take_in_place() of the output, of which the input holds one for each rank.
  void take_input_to_scatter(const ConstTensor& input) {
    Conversion& tensor = operation_->tensors[0];
    const std::size_t count = check_tensor(input, "its input");
    if (count % group_.size() != 0 || count / group_.size() != tensor.count) {
      refuse(fmt::format("its input has the shape {}, but must hold {} outputs of the shape {}",
                         to_string(input.shape()), group_.size(), to_string(signature().shape)));
    }
    tensor = {static_cast<const std::byte*>(input.data()), tensor.target, count};
  }

  /// The events are recorded last, once nothing can be refused.
  OperationPointer finish() {
    if (!streams_.empty()) group_.gpu()->select();
    for (Stream stream : streams_)
      operation_->inputs_ready.push_back(group_.gpu()->record_event(stream));
    return std::move(operation_);
  }

 private:
  template <class Check>
  void refuse_if_throws(Check check) {
    try {
      check();
    } catch (const UsageError& error) {
      refuse(error.what());
    }
  }

  /// Checks a tensor, notes its stream, and returns its number of elements.
  template <class Void>
  std::size_t check_tensor(const BasicTensor<Void>& tensor, const char* role) {
    std::size_t count = 0;
    refuse_if_throws([&] { count = tensor.bytes() / size_of(tensor.type()); });
    if (tensor.type() != signature().type || tensor.memory() != signature().memory) {
      refuse(fmt::format("{} is {} in {} memory, but the first tensor is {} in {} memory", role,
                         to_string(tensor.type()), to_string(tensor.memory()),
                         to_string(signature().type), to_string(signature().memory)));
    }
    if (count > 0 && tensor.data() == nullptr) {
      refuse(fmt::format("{} is null but its shape is {}", role, to_string(tensor.shape())));
    }
    if (count > 0 &&
        reinterpret_cast<std::uintptr_t>(tensor.data()) % size_of(tensor.type()) != 0) {
      refuse(fmt::format("{} is not aligned for {}", role, to_string(tensor.type())));
    }
    if (tensor.memory() == Memory::device &&
        std::find(streams_.begin(), streams_.end(), tensor.stream()) == streams_.end()) {
      streams_.push_back(tensor.stream());
    }
    return count;
  }

  const ProcessGroup& group_;
  OperationPointer operation_ = std::make_shared<Operation>();
  std::vector<Stream> streams_;
};

void check_splits(OperationBuilder& builder, const std::vector<std::int64_t>& splits,
                  std::int64_t rows, int ranks) {
  if (splits.size() != static_cast<std::size_t>(ranks)) {
    builder.refuse(fmt::format("it has {} splits for {} ranks", splits.size(), ranks));
  }
  std::int64_t left = rows;
  for (const std::int64_t split : splits) left = split < 0 || split > left ? -1 : left - split;
  if (left == 0) return;
  builder.refuse(fmt::format("its splits {} must not be negative, and must add up to its {} rows",
                             to_string(splits), rows));
}

}  // namespace

protocol::Request gradient_request(const ProcessGroup& group, const GradientSpec& spec,
                                   const GradientOptions& options) {
  OperationBuilder builder(group, spec.name, Kind::allreduce);
  builder.set_type_and_shape(spec.type, spec.shape, options.memory);
  builder.set_reduction(reduce_options_for(spec, options), /*declared=*/true);
  if (options.sharded && !spec.exact) builder.signature().kind = Kind::reduce_scatter;
  return builder.finish()->request;
}

OperationPointer make_allreduce(const ProcessGroup& group, std::string name,
                                std::span<const Tensor> tensors, const ReduceOptions& how) {
  OperationBuilder builder(group, std::move(name), Kind::allreduce);
  builder.take_in_place(tensors);
  builder.refuse_overlaps();
  if (!tensors.empty()) builder.set_reduction(how);
  return builder.finish();
}

OperationPointer make_allreduce(const ProcessGroup& group, std::string name,
                                const ConstTensor& input, const Tensor& output,
                                const ReduceOptions& how) {
  OperationBuilder builder(group, std::move(name), Kind::allreduce);
  builder.take_input(input);
  builder.take_output(output, input.shape());
  if (input.data() != output.data() &&
      overlap(input.data(), input.bytes(), output.data(), output.bytes())) {
    builder.refuse("its output overlaps its input without being the same memory");
  }
  builder.operation().tensors[0].target = static_cast<std::byte*>(output.data());
  builder.set_reduction(how);
  return builder.finish();
}

OperationPointer make_sparse_allreduce(const ProcessGroup& group, std::string name,
                                       std::vector<std::int64_t> indices, const ConstTensor& values,
                                       Reduction reduction) {
  OperationBuilder builder(group, std::move(name), Kind::sparse_allreduce);
  builder.signature().shape = builder.take_rows(values, std::nullopt);
  if (reduction != Reduction::sum && reduction != Reduction::average) {
    builder.refuse("sparse rows can only be summed or averaged");
  }
  builder.set_reduction(reduction);
  const std::int64_t rows = values.shape()[0];
  if (static_cast<std::int64_t>(indices.size()) != rows) {
    builder.refuse(fmt::format("it has {} indices for {} rows", indices.size(), rows));
  }
  if (std::any_of(indices.begin(), indices.end(), [](std::int64_t index) { return index < 0; })) {
    builder.refuse("an index is negative");
  }
  builder.operation().rows->send_counts.assign(group.size(), rows);
  builder.operation().rows->indices = std::move(indices);
  return builder.finish();
}

OperationPointer make_broadcast(const ProcessGroup& group, std::string name,
                                std::span<const Tensor> tensors, int root) {
  OperationBuilder builder(group, std::move(name), Kind::broadcast);
  builder.take_in_place(tensors);
  builder.set_root(root);
  return builder.finish();
}

OperationPointer make_allgather(const ProcessGroup& group, std::string name,
                                const ConstTensor& input, const std::optional<Tensor>& output) {
  OperationBuilder builder(group, std::move(name), Kind::allgather);
  builder.signature().shape = builder.take_rows(input, output);
  builder.operation().rows->send_counts.assign(group.size(), input.shape()[0]);
  return builder.finish();
}

OperationPointer make_reduce_scatter(const ProcessGroup& group, std::string name,
                                     const ConstTensor& input, const ReduceOptions& how,
                                     const std::optional<Tensor>& output) {
  OperationBuilder builder(group, std::move(name), Kind::reduce_scatter);
  const Shape row = builder.take_rows(input, output);
  if (output) {
    builder.take_output(*output,
                        with_rows(even_splits(input.shape()[0], group.size())[group.rank()], row));
  }
  builder.set_reduction(how);
  return builder.finish();
}

OperationPointer make_alltoall(const ProcessGroup& group, std::string name,
                               const ConstTensor& input, std::vector<std::int64_t> splits,
                               const std::optional<Tensor>& output) {
  OperationBuilder builder(group, std::move(name), Kind::alltoall);
  builder.signature().shape = builder.take_rows(input, output);
  const std::int64_t rows = input.shape()[0];
  if (splits.empty() && rows % group.size() != 0) {
    builder.refuse(
        fmt::format("its {} rows do not divide among {} ranks. Give splits.", rows, group.size()));
  }
  if (splits.empty()) splits = even_splits(rows, group.size());
  check_splits(builder, splits, rows, group.size());
  builder.operation().rows->send_counts = std::move(splits);
  return builder.finish();
}

OperationPointer make_reduce(const ProcessGroup& group, std::string name, const Tensor& tensor,
                             int root, const ReduceOptions& how) {
  OperationBuilder builder(group, std::move(name), Kind::reduce);
  builder.take_in_place({&tensor, 1});
  builder.set_root(root);
  builder.set_reduction(how);
  return builder.finish();
}

OperationPointer make_gather(const ProcessGroup& group, std::string name, const ConstTensor& input,
                             int root, const std::optional<Tensor>& output) {
  OperationBuilder builder(group, std::move(name), Kind::gather);
  builder.set_root(root);
  if (output && group.rank() != root) builder.refuse("only the root may give an output");
  builder.signature().shape = builder.take_rows(input, output);
  builder.operation().rows->send_counts.resize(group.size());
  builder.operation().rows->send_counts[root] = input.shape()[0];
  return builder.finish();
}

OperationPointer make_scatter(const ProcessGroup& group, std::string name,
                              const std::optional<ConstTensor>& input, const Tensor& output,
                              int root) {
  OperationBuilder builder(group, std::move(name), Kind::scatter);
  builder.set_root(root);
  if (input.has_value() != (group.rank() == root)) {
    builder.refuse(input ? "only the root may give an input" : "the root must give an input");
  }
  builder.take_in_place({&output, 1});
  if (input) builder.take_input_to_scatter(*input);
  return builder.finish();
}

OperationPointer make_send(const ProcessGroup& group, const ConstTensor& tensor, int destination,
                           int tag) {
  OperationBuilder builder(group, {}, Kind::send);
  builder.check_rank(destination, "destination");
  builder.take_input(tensor);
  builder.operation().peer = destination;
  builder.operation().tag = tag;
  return builder.finish();
}

OperationPointer make_recv(const ProcessGroup& group, const Tensor& tensor, int source, int tag) {
  OperationBuilder builder(group, {}, Kind::recv);
  if (source != Context::any_rank) builder.check_rank(source, "source");
  builder.take_in_place({&tensor, 1});
  builder.operation().peer = source;
  builder.operation().tag = tag;
  return builder.finish();
}

OperationPointer make_barrier(const ProcessGroup& group, std::string name) {
  return OperationBuilder(group, std::move(name), Kind::barrier).finish();
}

OperationPointer make_declaration(std::string name, std::function<void(ProcessGroup&)> declare) {
  auto operation = std::make_shared<Operation>();
  operation->request = {std::move(name), {Kind::declaration}};
  operation->declare = std::move(declare);
  return operation;
}

}  // namespace roundel::detail
