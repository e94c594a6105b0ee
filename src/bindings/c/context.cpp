// The C API's contexts: their options, creation, queries, buffers and end.
#include "base/map_each.hpp"
#include "bindings/c/boundary.hpp"
#include "roundel/launch.hpp"

struct roundel_buffer {
  std::shared_ptr<void> memory;
};

namespace roundel::c_api {
namespace {

LogLevel log_level_of(roundel_log_level level) {
  return choice_of(level, LogLevel::off, "roundel_log_level");
}

struct FailureCallback {
  decltype(roundel_options::on_failure) function;
  void* data;

  void operator()(const Failure& failure) const {
    const auto hosts = map_each(failure.lost_hosts, [](const auto& host) { return host.c_str(); });
    const roundel_failure external{sizeof external, failure.message.c_str(), failure.found_here,
                                   hosts.data(), hosts.size()};
    function(&external, data);
  }
};

roundel_options options_for_c(const Options& options) {
  const auto* callback = options.on_failure.target<FailureCallback>();
  return {0,
          options.fusion_threshold,
          options.stall_warning.count(),
          options.timeout.count(),
          options.dead_after.count(),
          static_cast<roundel_log_level>(options.log_level),
          static_cast<roundel_device_choice>(options.device),
          options.gpu,
          static_cast<roundel_gpu_path>(options.gpu_path),
          options.shared_memory,
          options.share_gpus,
          options.cuda_aware_mpi,
          options.host_name.empty() ? nullptr : options.host_name.c_str(),
          options.heartbeats,
          callback != nullptr ? callback->function : nullptr,
          callback != nullptr ? callback->data : nullptr,
          options.timeline.empty() ? nullptr : options.timeline.c_str(),
          options.timeline_limit,
          static_cast<roundel_algorithm>(options.algorithm),
          options.autotune,
          {},
          options.nondeterministic};
}

Options options_of(const roundel_options* external) {
  Options options;
  if (external == nullptr) return options;
  const roundel_options given = read_struct(external, "options", options_for_c(options));
  options.fusion_threshold = given.fusion_threshold;
  options.stall_warning = std::chrono::milliseconds(given.stall_warning_ms);
  options.timeout = std::chrono::milliseconds(given.timeout_ms);
  options.dead_after = std::chrono::milliseconds(given.dead_after_ms);
  options.log_level = log_level_of(given.log_level);
  options.device = choice_of(given.device, DeviceChoice::cuda, "roundel_device_choice");
  options.gpu = given.gpu;
  options.gpu_path = choice_of(given.gpu_path, GpuPath::mpi, "roundel_gpu_path");
  options.shared_memory = given.shared_memory;
  options.share_gpus = given.share_gpus;
  options.cuda_aware_mpi = given.cuda_aware_mpi;
  options.host_name = name_of(given.host_name);
  options.heartbeats = given.heartbeats;
  options.timeline = name_of(given.timeline);
  options.timeline_limit = given.timeline_limit;
  options.algorithm = choice_of(given.algorithm, Algorithm::mpi, "roundel_algorithm");
  options.autotune = given.autotune;
  options.nondeterministic = given.nondeterministic;
  if (given.on_failure != nullptr)
    options.on_failure = FailureCallback{given.on_failure, given.on_failure_data};
  return options;
}

}  // namespace
}  // namespace roundel::c_api

using namespace roundel;
using namespace roundel::c_api;

roundel_status roundel_build_info(bool* has_cuda, int* nccl_version) {
  return guard(__func__, [&] {
    const BuildInfo info = build_info();
    deref(has_cuda, "has_cuda") = info.has_cuda;
    deref(nccl_version, "nccl_version") = info.nccl_version;
  });
}

roundel_status roundel_options_init(roundel_options* options, size_t struct_size) {
  return guard(__func__, [&] {
    deref(options, "options").struct_size = struct_size;
    write_struct(options, "options", options_for_c({}));
  });
}

roundel_status roundel_context_create(const roundel_options* options, roundel_context** context) {
  return create(__func__, context, "context", [&] { return Context(options_of(options)); });
}

roundel_status roundel_context_create_on(MPI_Comm comm, const roundel_options* options,
                                         roundel_context** context) {
  return create(__func__, context, "context", [&] { return Context(comm, options_of(options)); });
}

roundel_status roundel_context_create_on_fortran(int comm, const roundel_options* options,
                                                 roundel_context** context) {
  return create(__func__, context, "context",
                [&] { return Context::from_fortran(comm, options_of(options)); });
}

roundel_status roundel_subset(roundel_context* context, const int* ranks, size_t count,
                              roundel_context** set) {
  return guard(__func__, [&] {
    Context& whole = context_of(context);
    deref(set, "set") = nullptr;
    std::optional<Context> made = whole.subset(list_of(ranks, count, "ranks"));
    if (made) *set = new roundel_context{std::move(*made)};
  });
}

roundel_status roundel_subset_by_members(roundel_context* context, const int* ranks, size_t count,
                                         roundel_context** set) {
  return create(__func__, set, "set", [&] {
    return context_of(context).subset_by_members(list_of(ranks, count, "ranks"));
  });
}

roundel_status roundel_expect_subsets(roundel_context* context) {
  return guard(__func__, [&] { context_of(context).expect_subsets(); });
}

roundel_status roundel_check(roundel_context* context) {
  return guard(__func__, [&] { context_of(context).check(); });
}

roundel_status roundel_close(roundel_context* context) {
  return guard(__func__, [&] { context_of(context).close(); });
}

roundel_status roundel_abort(roundel_context* context, const char* reason) {
  return guard(__func__, [&] { context_of(context).abort(text_of(reason, "reason")); });
}

roundel_status roundel_context_destroy(roundel_context* context) {
  const std::unique_ptr<roundel_context> owner(context);
  return guard(__func__, [&] { context_of(context).close(); });
}

int roundel_rank(const roundel_context* context) {
  int rank = -1;
  guard(__func__, [&] { rank = context_of(context).rank(); });
  return rank;
}

int roundel_size(const roundel_context* context) {
  int size = -1;
  guard(__func__, [&] { size = context_of(context).size(); });
  return size;
}

roundel_status roundel_context_placement(const roundel_context* context,
                                         roundel_placement* placement) {
  return guard(__func__, [&] {
    const Context& self = context_of(context);
    write_struct(placement, "placement",
                 {0, self.rank(), self.size(), self.local_rank(), self.local_size(), self.nodes(),
                  self.gpu(), static_cast<roundel_gpu_path>(self.gpu_path()), self.core_share(),
                  self.node(), self.mpi_threads()});
  });
}

roundel_status roundel_context_options(const roundel_context* context, roundel_options* options) {
  return guard(__func__, [&] {
    write_struct(options, "options", options_for_c(context_of(context).options()));
  });
}

roundel_status roundel_context_statistics(const roundel_context* context,
                                          roundel_statistics* statistics) {
  return guard(__func__, [&] {
    const Statistics totals = context_of(context).statistics();
    write_struct(statistics, "statistics",
                 {0, totals.operations, totals.transfers, totals.rounds, totals.bytes,
                  totals.transfer_time.count()});
  });
}

roundel_status roundel_host_name(const roundel_context* context, int rank, const char** host_name) {
  return guard(__func__, [&] {
    deref(host_name, "host_name") = context_of(context).host_name(rank).c_str();
  });
}

roundel_status roundel_binding_hint(const roundel_context* context, const char** hint) {
  return guard(__func__, [&] { deref(hint, "hint") = context_of(context).binding_hint().c_str(); });
}

roundel_status roundel_context_activity(const roundel_context* context,
                                        roundel_activity* activity) {
  return guard(__func__, [&] {
    thread_local Activity latest;
    latest = context_of(context).activity();
    write_struct(activity, "activity",
                 {0, latest.launched, latest.completed, latest.last_launched.c_str(),
                  latest.last_completed.c_str()});
  });
}

roundel_status roundel_select_gpu(const roundel_context* context) {
  return guard(__func__, [&] { context_of(context).select_gpu(); });
}

roundel_status roundel_copy(roundel_context* context, const roundel_tensor* input,
                            const roundel_tensor* output) {
  return guard(__func__, [&] {
    context_of(context).copy(tensor_of(input, "input"), tensor_of(output, "output"));
  });
}

roundel_status roundel_log(const roundel_context* context, roundel_log_level level,
                           const char* message) {
  return guard(__func__,
               [&] { context_of(context).log(log_level_of(level), text_of(message, "message")); });
}

roundel_status roundel_buffer_create(roundel_context* context, size_t bytes, roundel_memory memory,
                                     roundel_buffer** buffer) {
  return create(__func__, buffer, "buffer",
                [&] { return context_of(context).allocate(bytes, memory_of(memory)); });
}

roundel_status roundel_buffer_data(const roundel_buffer* buffer, void** data) {
  return guard(__func__, [&] { deref(data, "data") = deref(buffer, "buffer").memory.get(); });
}

roundel_status roundel_buffer_destroy(roundel_buffer* buffer) { return destroy(__func__, buffer); }
