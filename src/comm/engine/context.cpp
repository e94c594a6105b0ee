// Context, the public face of the engine: each collective builds an operation and submits it.
#include "roundel/context.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "comm/engine/engine.hpp"
#include "comm/engine/submission.hpp"
#include "comm/health/timeouts.hpp"
#include "runtime/host_device.hpp"

namespace roundel {
namespace {

using detail::Engine;
using detail::OperationPointer;
using EnginePointer = std::shared_ptr<Engine>;

Work start(const EnginePointer& engine, OperationPointer operation) {
  engine->submit(operation, Engine::Start::now);
  return {engine, std::move(operation)};
}

Future<Rows> start_rows(const EnginePointer& engine, const OperationPointer& operation) {
  std::shared_ptr<Rows> result(operation->rows, &operation->rows->result.values);
  return {start(engine, operation), std::move(result)};
}

SparseRows run_rows(const EnginePointer& engine, const OperationPointer& operation) {
  const std::shared_ptr<detail::RowWork> rows = operation->rows;
  run_blocking(engine, operation);
  return rows->result;
}

EnginePointer start_engine(std::optional<MPI_Comm> comm, const Options& options) {
  if (comm == MPI_COMM_NULL) throw UsageError("a Context cannot be made from MPI_COMM_NULL");
  return Engine::start(comm, resolve_settings(options, process_environment()));
}

}  // namespace

Context::Context(const Options& options) : engine_(start_engine(std::nullopt, options)) {}
Context::Context(MPI_Comm comm, const Options& options) : engine_(start_engine(comm, options)) {}
Context::Context(EnginePointer engine) : engine_(std::move(engine)) {}

Context Context::from_fortran(int comm, const Options& options) {
  return Context(mpi_comm_from_fortran(comm), options);
}

Context::~Context() {
  if (!engine_) return;
  if (std::uncaught_exceptions() > engine_->uncaught_exceptions_at_start()) {
    engine_->abort("an exception destroyed its context");
  } else {
    engine_->close_quietly();
  }
}

int Context::rank() const { return engine_->group().rank(); }
int Context::size() const { return engine_->group().size(); }
int Context::local_rank() const { return engine_->group().topology().local_rank; }
int Context::nodes() const { return static_cast<int>(engine_->group().topology().nodes.size()); }
int Context::node() const { return engine_->group().topology().node; }
bool Context::mpi_threads() const { return engine_->group().allows_threads(); }
double Context::core_share() const { return engine_->group().topology().core_share; }
const Options& Context::options() const { return engine_->group().options(); }
Statistics Context::statistics() const { return engine_->statistics(); }
Activity Context::activity() const { return engine_->group().flight_recorder().read(); }
const std::string& Context::binding_hint() const { return engine_->group().binding_hint(); }
bool Context::uses_shared_memory() const { return engine_->group().uses_shared_memory(); }
int Context::gpu() const { return engine_->group().gpu_ordinal(); }
GpuPath Context::gpu_path() const { return engine_->group().gpu_path(); }
void Context::select_gpu() const { engine_->group().select_gpu(); }

int Context::local_size() const {
  const Topology& topology = engine_->group().topology();
  return static_cast<int>(topology.nodes[topology.node].size());
}

const std::string& Context::host_name(int rank) const {
  if (rank < 0 || rank >= size()) throw UsageError("there is no rank " + std::to_string(rank));
  return engine_->group().topology().hosts[rank];
}

Work Context::allreduce_async(const Tensor& tensor, const ReduceOptions& how, std::string name) {
  return start(engine_, make_allreduce(engine_->group(), std::move(name), {&tensor, 1}, how));
}

void Context::allreduce(const Tensor& tensor, const ReduceOptions& how, std::string name) {
  run_blocking(engine_, make_allreduce(engine_->group(), std::move(name), {&tensor, 1}, how));
}

Work Context::allreduce_async(const ConstTensor& input, const Tensor& output,
                              const ReduceOptions& how, std::string name) {
  return start(engine_, make_allreduce(engine_->group(), std::move(name), input, output, how));
}

void Context::allreduce(const ConstTensor& input, const Tensor& output, const ReduceOptions& how,
                        std::string name) {
  run_blocking(engine_, make_allreduce(engine_->group(), std::move(name), input, output, how));
}

Work Context::allreduce_group_async(const std::vector<Tensor>& tensors, const ReduceOptions& how,
                                    std::string name) {
  return start(engine_, make_allreduce(engine_->group(), std::move(name), tensors, how));
}

void Context::allreduce_group(const std::vector<Tensor>& tensors, const ReduceOptions& how,
                              std::string name) {
  run_blocking(engine_, make_allreduce(engine_->group(), std::move(name), tensors, how));
}

Future<SparseRows> Context::allreduce_sparse_async(std::vector<std::int64_t> indices,
                                                   const ConstTensor& values, Reduction reduction,
                                                   std::string name) {
  const OperationPointer operation = make_sparse_allreduce(engine_->group(), std::move(name),
                                                           std::move(indices), values, reduction);
  std::shared_ptr<SparseRows> result(operation->rows, &operation->rows->result);
  return {start(engine_, operation), std::move(result)};
}

SparseRows Context::allreduce_sparse(std::vector<std::int64_t> indices, const ConstTensor& values,
                                     Reduction reduction, std::string name) {
  return run_rows(engine_, make_sparse_allreduce(engine_->group(), std::move(name),
                                                 std::move(indices), values, reduction));
}

Work Context::broadcast_async(const Tensor& tensor, int root, std::string name) {
  return start(engine_, make_broadcast(engine_->group(), std::move(name), {&tensor, 1}, root));
}

void Context::broadcast(const Tensor& tensor, int root, std::string name) {
  run_blocking(engine_, make_broadcast(engine_->group(), std::move(name), {&tensor, 1}, root));
}

Work Context::broadcast_group_async(const std::vector<Tensor>& tensors, int root,
                                    std::string name) {
  return start(engine_, make_broadcast(engine_->group(), std::move(name), tensors, root));
}

void Context::broadcast_group(const std::vector<Tensor>& tensors, int root, std::string name) {
  run_blocking(engine_, make_broadcast(engine_->group(), std::move(name), tensors, root));
}

std::string Context::broadcast_bytes(std::string bytes, int root, const std::string& name) {
  std::uint64_t length = bytes.size();
  broadcast(Tensor(&length, {}), root, name);
  bytes.resize(length);
  broadcast(Tensor(bytes.data(), DataType::uint8, {static_cast<std::int64_t>(length)}), root, name);
  return bytes;
}

Future<Rows> Context::allgather_async(const ConstTensor& input, std::string name,
                                      const std::optional<Tensor>& output) {
  return start_rows(engine_, make_allgather(engine_->group(), std::move(name), input, output));
}

Rows Context::allgather(const ConstTensor& input, std::string name,
                        const std::optional<Tensor>& output) {
  return run_rows(engine_, make_allgather(engine_->group(), std::move(name), input, output)).values;
}

Future<Rows> Context::reduce_scatter_async(const ConstTensor& input, const ReduceOptions& how,
                                           std::string name, const std::optional<Tensor>& output) {
  return start_rows(engine_,
                    make_reduce_scatter(engine_->group(), std::move(name), input, how, output));
}

Rows Context::reduce_scatter(const ConstTensor& input, const ReduceOptions& how, std::string name,
                             const std::optional<Tensor>& output) {
  return run_rows(engine_,
                  make_reduce_scatter(engine_->group(), std::move(name), input, how, output))
      .values;
}

Future<Rows> Context::alltoall_async(const ConstTensor& input, std::vector<std::int64_t> splits,
                                     std::string name, const std::optional<Tensor>& output) {
  return start_rows(
      engine_, make_alltoall(engine_->group(), std::move(name), input, std::move(splits), output));
}

Rows Context::alltoall(const ConstTensor& input, std::vector<std::int64_t> splits, std::string name,
                       const std::optional<Tensor>& output) {
  return run_rows(engine_, make_alltoall(engine_->group(), std::move(name), input,
                                         std::move(splits), output))
      .values;
}

Work Context::reduce_async(const Tensor& tensor, int root, const ReduceOptions& how,
                           std::string name) {
  return start(engine_, make_reduce(engine_->group(), std::move(name), tensor, root, how));
}

void Context::reduce(const Tensor& tensor, int root, const ReduceOptions& how, std::string name) {
  run_blocking(engine_, make_reduce(engine_->group(), std::move(name), tensor, root, how));
}

Future<Rows> Context::gather_async(const ConstTensor& input, int root, std::string name,
                                   const std::optional<Tensor>& output) {
  return start_rows(engine_, make_gather(engine_->group(), std::move(name), input, root, output));
}

Rows Context::gather(const ConstTensor& input, int root, std::string name,
                     const std::optional<Tensor>& output) {
  return run_rows(engine_, make_gather(engine_->group(), std::move(name), input, root, output))
      .values;
}

Work Context::scatter_async(const std::optional<ConstTensor>& input, const Tensor& output, int root,
                            std::string name) {
  return start(engine_, make_scatter(engine_->group(), std::move(name), input, output, root));
}

void Context::scatter(const std::optional<ConstTensor>& input, const Tensor& output, int root,
                      std::string name) {
  run_blocking(engine_, make_scatter(engine_->group(), std::move(name), input, output, root));
}

Work Context::send_async(const ConstTensor& tensor, int destination, int tag) {
  return start(engine_, make_send(engine_->group(), tensor, destination, tag));
}

void Context::send(const ConstTensor& tensor, int destination, int tag) {
  send_async(tensor, destination, tag).wait();
}

Work Context::recv_async(const Tensor& tensor, int source, int tag) {
  return start(engine_, make_recv(engine_->group(), tensor, source, tag));
}

int Context::recv(const Tensor& tensor, int source, int tag) {
  Work work = recv_async(tensor, source, tag);
  work.wait();
  return work.source();
}

Work Context::barrier_async(std::string name) {
  return start(engine_, make_barrier(engine_->group(), std::move(name)));
}

void Context::barrier(std::string name) {
  run_blocking(engine_, make_barrier(engine_->group(), std::move(name)));
}

int Context::join() {
  const auto operation = std::make_shared<detail::Operation>();
  operation->request = {protocol::join_name, {protocol::Kind::join}};
  run_blocking(engine_, operation);
  return operation->last_joined;
}

std::shared_ptr<void> Context::allocate(std::size_t bytes, Memory memory) {
  // No machine has this much, and the sizes that follow from it cannot overflow.
  constexpr std::size_t max_bytes = std::size_t{1} << 46;
  const std::string request = fmt::format("{} bytes of {} memory", bytes, to_string(memory));
  if (bytes > max_bytes) throw UsageError("cannot allocate " + request);
  if (memory == Memory::device && gpu() < 0) {
    throw UsageError("cannot allocate device memory: the context has no GPU. Set Options::device.");
  }
  Allocation buffer;
  const auto allocate_on_all = [&](detail::ProcessGroup& group) {
    const std::string differences =
        group.ranks().allgather_groups(request).describe_differences(group.topology().hosts);
    if (!differences.empty()) throw MismatchError("ranks disagree on a buffer: " + differences);
    const BucketMemory allocated = group.collectives(memory).allocate_buckets(bytes);
    if (memory == Memory::host) group.buffers().add(allocated, bytes);
    buffer = allocated.mine;
  };
  run_blocking(engine_, detail::make_declaration("(allocate)", allocate_on_all));
  return buffer;
}

void Context::copy(const ConstTensor& source, const Tensor& target) {
  const std::size_t bytes = source.bytes();
  if (source.type() != target.type() || bytes != target.bytes()) {
    throw UsageError(fmt::format("cannot copy {} {} to {} {}", to_string(source.type()),
                                 to_string(source.shape()), to_string(target.type()),
                                 to_string(target.shape())));
  }
  if (bytes > 0 && (source.data() == nullptr || target.data() == nullptr)) {
    throw UsageError("cannot copy to or from a tensor whose data is null");
  }
  const bool from_device = source.memory() == Memory::device;
  const bool to_device = target.memory() == Memory::device;
  if (!from_device && !to_device) {
    return HostDevice().copy(target.data(), source.data(), bytes, nullptr);
  }
  Device* device = engine_->group().gpu();
  if (device == nullptr) {
    throw UsageError("cannot copy device memory: the context has no GPU. Set Options::device.");
  }
  engine_->throw_if_forked();
  device->select();
  Stream stream = to_device ? target.stream() : source.stream();
  if (from_device && source.stream() != stream) device->record_event(source.stream())->wait(stream);
  device->copy(target.data(), source.data(), bytes, stream);
  engine_->await_local(*device->record_event(stream));
}

void Context::log(LogLevel level, const std::string& message) const {
  engine_->group().log().write(level, message);
}

void Context::start_timeline(const std::string& path) {
  stop_timeline();
  std::exception_ptr refusal;  // An exception on the driving thread would fail the context.
  const auto start_on_all = [&](detail::ProcessGroup& group) {
    try {
      if (group.ranks().broadcast(path).empty())
        throw SettingError("rank 0 gave the timeline no path");
      group.start_timeline(path);
    } catch (const SettingError&) {
      refusal = std::current_exception();
    }
  };
  run_blocking(engine_, detail::make_declaration("(start_timeline)", start_on_all));
  if (refusal) std::rethrow_exception(refusal);
}

void Context::stop_timeline() {
  Timeline* stopped = nullptr;
  const auto stop_on_all = [&](detail::ProcessGroup& group) { stopped = group.stop_timeline(); };
  run_blocking(engine_, detail::make_declaration("(stop_timeline)", stop_on_all));
  if (stopped == nullptr) return;
  // This thread waits for the file, so that a slow disk stops no heartbeat.
  stopped->close(call_timeout(options()));
  barrier("(stop_timeline)");
}

bool Context::records_timeline() const {
  const Timeline* timeline = engine_->group().timeline();
  return timeline != nullptr && timeline->is_recording();
}

void Context::add_span(std::string_view name, Clock::time_point begin, Clock::time_point end,
                       std::string_view track) const {
  if (end < begin)
    throw UsageError(fmt::format("span \"{}\" ends before it begins", escape_controls(name)));
  Timeline* timeline = engine_->group().timeline();
  if (timeline != nullptr && !engine_->is_in_forked_child()) timeline->add(track, name, begin, end);
}

void Context::check() { engine_->check(); }
void Context::close() { engine_->close(); }
void Context::abort(const std::string& reason) noexcept { engine_->abort(reason); }

}  // namespace roundel
