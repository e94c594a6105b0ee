// The C API's collectives and messages, with their handles and results.
#include <cstdlib>
#include <cstring>
#include <memory>
#include <variant>

#include "bindings/c/boundary.hpp"

struct roundel_rows {
  roundel::SparseRows result;
};

struct roundel_work {
  std::variant<roundel::Work, roundel::Future<roundel::Rows>, roundel::Future<roundel::SparseRows>>
      handle;
  bool waited = false;
};

namespace roundel::c_api {
namespace {

ReduceOptions how_of(const roundel_reduce_options* external) {
  const roundel_reduce_options given = read_struct(external, "how");
  ReduceOptions how(reduction_of(given.reduction));
  how.prescale = given.prescale;
  how.postscale = given.postscale;
  how.weight = given.weight;
  how.compression = compression_of(given.compression);
  return how;
}

std::optional<Tensor> output_of(const roundel_tensor* output) {
  if (output == nullptr) return std::nullopt;
  return tensor_of(output, "output");
}

std::optional<ConstTensor> input_of(const roundel_tensor* input) {
  if (input == nullptr) return std::nullopt;
  return tensor_of(input, "input");
}

template <class Run>
roundel_status run_for_rows(const char* function, const roundel_tensor* output, roundel_rows** rows,
                            Run run) {
  return guard(function, [&] {
    if (rows == nullptr && output != nullptr) return static_cast<void>(run());
    create_handle(rows, "rows", [&] { return SparseRows{{}, run()}; });
  });
}

Work& work_of(roundel_work* work) {
  return std::visit([](Work& base) -> Work& { return base; }, deref(work, "work").handle);
}

/// With a `stream` argument that stream waits, and without one the host does.
template <class... MaybeStream>
void wait_for_work(roundel_work* work, roundel_rows** rows, MaybeStream... stream) {
  Work& base = work_of(work);
  if (rows != nullptr && std::holds_alternative<Work>(work->handle)) {
    *rows = nullptr;
    throw UsageError("this operation has no result, so rows must be null");
  }
  work->waited = true;
  if (rows == nullptr) return base.wait(stream...);
  create_handle(rows, "rows", [&] {
    auto* dense = std::get_if<Future<Rows>>(&work->handle);
    return dense != nullptr ? SparseRows{{}, dense->get(stream...)}
                            : std::get<Future<SparseRows>>(work->handle).get(stream...);
  });
}

void write_list(const std::vector<std::int64_t>& list, const int64_t** items, const char* what,
                size_t* count) {
  deref(items, what) = list.data();
  deref(count, "count") = list.size();
}

}  // namespace
}  // namespace roundel::c_api

using namespace roundel;
using namespace roundel::c_api;

roundel_status roundel_rows_tensor(const roundel_rows* rows, roundel_tensor* tensor) {
  return guard(__func__, [&] {
    const Tensor& values = deref(rows, "rows").result.values.tensor;
    write_tensor(tensor, values, values.shape());
  });
}

roundel_status roundel_rows_splits(const roundel_rows* rows, const int64_t** splits,
                                   size_t* count) {
  return guard(__func__, [&] {
    write_list(deref(rows, "rows").result.values.splits, splits, "splits", count);
  });
}

roundel_status roundel_rows_indices(const roundel_rows* rows, const int64_t** indices,
                                    size_t* count) {
  return guard(__func__,
               [&] { write_list(deref(rows, "rows").result.indices, indices, "indices", count); });
}

roundel_status roundel_rows_destroy(roundel_rows* rows) { return destroy(__func__, rows); }

roundel_status roundel_work_done(roundel_work* work, bool* done) {
  return guard(__func__, [&] { deref(done, "done") = work_of(work).done(); });
}

roundel_status roundel_work_wait(roundel_work* work, roundel_rows** rows) {
  return guard(__func__, [&] { wait_for_work(work, rows); });
}

roundel_status roundel_work_wait_on_stream(roundel_work* work, void* stream, roundel_rows** rows) {
  return guard(__func__, [&] { wait_for_work(work, rows, stream); });
}

roundel_status roundel_work_wait_for(roundel_work* work, int64_t limit_ms, bool until_queued,
                                     bool* done) {
  return guard(__func__, [&] {
    bool& result = deref(done, "done");
    result = work_of(work).wait_for(std::chrono::milliseconds(limit_ms), until_queued);
  });
}

roundel_status roundel_work_on_done(roundel_work* work,
                                    void (*callback)(roundel_status status, void* data),
                                    void* data) {
  return guard(__func__, [&] {
    Work& base = work_of(work);
    if (callback == nullptr) throw UsageError("callback is null");
    base.on_done([callback, data](const std::exception_ptr& error) {
      const auto rethrow = [&] {
        if (error) std::rethrow_exception(error);
      };
      callback(guard("roundel_work_on_done", rethrow), data);
    });
  });
}

roundel_status roundel_work_source(roundel_work* work, int* source) {
  return guard(__func__, [&] { deref(source, "source") = work_of(work).source(); });
}

roundel_status roundel_work_destroy(roundel_work* work) {
  const std::unique_ptr<roundel_work> owner(work);
  return guard(__func__, [&] {
    if (!deref(work, "work").waited) wait_for_work(work, nullptr);
  });
}

roundel_status roundel_allreduce(roundel_context* context, const roundel_tensor* input,
                                 const roundel_tensor* output, const roundel_reduce_options* how,
                                 const char* name) {
  return guard(__func__, [&] {
    Context& self = context_of(context);
    const Tensor source = tensor_of(input, "input");
    self.allreduce(source, output_of(output).value_or(source), how_of(how), name_of(name));
  });
}

roundel_status roundel_allreduce_async(roundel_context* context, const roundel_tensor* input,
                                       const roundel_tensor* output,
                                       const roundel_reduce_options* how, const char* name,
                                       roundel_work** work) {
  return create(__func__, work, "work", [&] {
    Context& self = context_of(context);
    const Tensor source = tensor_of(input, "input");
    return self.allreduce_async(source, output_of(output).value_or(source), how_of(how),
                                name_of(name));
  });
}

roundel_status roundel_allreduce_group(roundel_context* context, const roundel_tensor* tensors,
                                       size_t count, const roundel_reduce_options* how,
                                       const char* name) {
  return guard(__func__, [&] {
    context_of(context).allreduce_group(tensors_of(tensors, count), how_of(how), name_of(name));
  });
}

roundel_status roundel_allreduce_group_async(roundel_context* context,
                                             const roundel_tensor* tensors, size_t count,
                                             const roundel_reduce_options* how, const char* name,
                                             roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).allreduce_group_async(tensors_of(tensors, count), how_of(how),
                                                     name_of(name));
  });
}

roundel_status roundel_allreduce_sparse(roundel_context* context, const int64_t* indices,
                                        size_t count, const roundel_tensor* input,
                                        roundel_reduction reduction, const char* name,
                                        roundel_rows** rows) {
  return create(__func__, rows, "rows", [&] {
    return context_of(context).allreduce_sparse(list_of(indices, count, "indices"),
                                                tensor_of(input, "input"), reduction_of(reduction),
                                                name_of(name));
  });
}

roundel_status roundel_allreduce_sparse_async(roundel_context* context, const int64_t* indices,
                                              size_t count, const roundel_tensor* input,
                                              roundel_reduction reduction, const char* name,
                                              roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).allreduce_sparse_async(list_of(indices, count, "indices"),
                                                      tensor_of(input, "input"),
                                                      reduction_of(reduction), name_of(name));
  });
}

roundel_status roundel_broadcast(roundel_context* context, const roundel_tensor* tensor, int root,
                                 const char* name) {
  return guard(__func__, [&] {
    context_of(context).broadcast(tensor_of(tensor, "tensor"), root, name_of(name));
  });
}

roundel_status roundel_broadcast_async(roundel_context* context, const roundel_tensor* tensor,
                                       int root, const char* name, roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).broadcast_async(tensor_of(tensor, "tensor"), root, name_of(name));
  });
}

roundel_status roundel_broadcast_group(roundel_context* context, const roundel_tensor* tensors,
                                       size_t count, int root, const char* name) {
  return guard(__func__, [&] {
    context_of(context).broadcast_group(tensors_of(tensors, count), root, name_of(name));
  });
}

roundel_status roundel_broadcast_group_async(roundel_context* context,
                                             const roundel_tensor* tensors, size_t count, int root,
                                             const char* name, roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).broadcast_group_async(tensors_of(tensors, count), root,
                                                     name_of(name));
  });
}

roundel_status roundel_broadcast_bytes(roundel_context* context, const void* bytes, size_t size,
                                       int root, const char* name, char** copy, size_t* copy_size) {
  return guard(__func__, [&] {
    Context& self = context_of(context);
    deref(copy, "copy") = nullptr;
    deref(copy_size, "copy_size") = 0;
    std::string text;
    if (self.rank() == root && size > 0) {
      text.assign(&deref(static_cast<const char*>(bytes), "bytes"), size);
    }
    text = self.broadcast_bytes(std::move(text), root, name_of(name));
    *copy = static_cast<char*>(std::malloc(text.size() + 1));
    if (*copy == nullptr) throw std::bad_alloc();
    std::memcpy(*copy, text.c_str(), text.size() + 1);
    *copy_size = text.size();
  });
}

roundel_status roundel_allgather(roundel_context* context, const roundel_tensor* input,
                                 const roundel_tensor* output, const char* name,
                                 roundel_rows** rows) {
  return run_for_rows(__func__, output, rows, [&] {
    return context_of(context).allgather(tensor_of(input, "input"), name_of(name),
                                         output_of(output));
  });
}

roundel_status roundel_allgather_async(roundel_context* context, const roundel_tensor* input,
                                       const roundel_tensor* output, const char* name,
                                       roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).allgather_async(tensor_of(input, "input"), name_of(name),
                                               output_of(output));
  });
}

roundel_status roundel_reduce_scatter(roundel_context* context, const roundel_tensor* input,
                                      const roundel_tensor* output,
                                      const roundel_reduce_options* how, const char* name,
                                      roundel_rows** rows) {
  return run_for_rows(__func__, output, rows, [&] {
    return context_of(context).reduce_scatter(tensor_of(input, "input"), how_of(how), name_of(name),
                                              output_of(output));
  });
}

roundel_status roundel_reduce_scatter_async(roundel_context* context, const roundel_tensor* input,
                                            const roundel_tensor* output,
                                            const roundel_reduce_options* how, const char* name,
                                            roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).reduce_scatter_async(tensor_of(input, "input"), how_of(how),
                                                    name_of(name), output_of(output));
  });
}

roundel_status roundel_alltoall(roundel_context* context, const roundel_tensor* input,
                                const roundel_tensor* output, const int64_t* splits, size_t count,
                                const char* name, roundel_rows** rows) {
  return run_for_rows(__func__, output, rows, [&] {
    return context_of(context).alltoall(tensor_of(input, "input"), list_of(splits, count, "splits"),
                                        name_of(name), output_of(output));
  });
}

roundel_status roundel_alltoall_async(roundel_context* context, const roundel_tensor* input,
                                      const roundel_tensor* output, const int64_t* splits,
                                      size_t count, const char* name, roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).alltoall_async(tensor_of(input, "input"),
                                              list_of(splits, count, "splits"), name_of(name),
                                              output_of(output));
  });
}

roundel_status roundel_reduce(roundel_context* context, const roundel_tensor* tensor, int root,
                              const roundel_reduce_options* how, const char* name) {
  return guard(__func__, [&] {
    context_of(context).reduce(tensor_of(tensor, "tensor"), root, how_of(how), name_of(name));
  });
}

roundel_status roundel_reduce_async(roundel_context* context, const roundel_tensor* tensor,
                                    int root, const roundel_reduce_options* how, const char* name,
                                    roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).reduce_async(tensor_of(tensor, "tensor"), root, how_of(how),
                                            name_of(name));
  });
}

roundel_status roundel_gather(roundel_context* context, const roundel_tensor* input,
                              const roundel_tensor* output, int root, const char* name,
                              roundel_rows** rows) {
  const auto gather = [&] {
    return context_of(context).gather(tensor_of(input, "input"), root, name_of(name),
                                      output_of(output));
  };
  if (rows == nullptr && roundel_rank(context) != root) return guard(__func__, gather);
  return run_for_rows(__func__, output, rows, gather);
}

roundel_status roundel_gather_async(roundel_context* context, const roundel_tensor* input,
                                    const roundel_tensor* output, int root, const char* name,
                                    roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).gather_async(tensor_of(input, "input"), root, name_of(name),
                                            output_of(output));
  });
}

roundel_status roundel_scatter(roundel_context* context, const roundel_tensor* input,
                               const roundel_tensor* output, int root, const char* name) {
  return guard(__func__, [&] {
    context_of(context).scatter(input_of(input), tensor_of(output, "output"), root, name_of(name));
  });
}

roundel_status roundel_scatter_async(roundel_context* context, const roundel_tensor* input,
                                     const roundel_tensor* output, int root, const char* name,
                                     roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).scatter_async(input_of(input), tensor_of(output, "output"), root,
                                             name_of(name));
  });
}

roundel_status roundel_barrier(roundel_context* context, const char* name) {
  return guard(__func__, [&] { context_of(context).barrier(name_of(name)); });
}

roundel_status roundel_barrier_async(roundel_context* context, const char* name,
                                     roundel_work** work) {
  return create(__func__, work, "work",
                [&] { return context_of(context).barrier_async(name_of(name)); });
}

roundel_status roundel_join(roundel_context* context, int* last_rank) {
  return guard(__func__, [&] { store_if_wanted(last_rank, context_of(context).join()); });
}

roundel_status roundel_send(roundel_context* context, const roundel_tensor* tensor, int destination,
                            int tag) {
  return guard(__func__,
               [&] { context_of(context).send(tensor_of(tensor, "tensor"), destination, tag); });
}

roundel_status roundel_send_async(roundel_context* context, const roundel_tensor* tensor,
                                  int destination, int tag, roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).send_async(tensor_of(tensor, "tensor"), destination, tag);
  });
}

roundel_status roundel_recv(roundel_context* context, const roundel_tensor* tensor, int source,
                            int tag) {
  return guard(__func__,
               [&] { context_of(context).recv(tensor_of(tensor, "tensor"), source, tag); });
}

roundel_status roundel_recv_async(roundel_context* context, const roundel_tensor* tensor,
                                  int source, int tag, roundel_work** work) {
  return create(__func__, work, "work", [&] {
    return context_of(context).recv_async(tensor_of(tensor, "tensor"), source, tag);
  });
}
