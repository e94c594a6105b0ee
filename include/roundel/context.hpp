// Context is one rank's handle on a process group, and runs the collective operations on it. A rank
// is one process of the job; "collective" means that every rank must make the call.
#pragma once

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "roundel/export.hpp"
#include "roundel/options.hpp"
#include "roundel/rows.hpp"
#include "roundel/tensor.hpp"
#include "roundel/work.hpp"

namespace roundel {

/// Totals for this rank since its context started.
struct Statistics {
  std::uint64_t operations = 0;  ///< Operations and gradient buckets that have run.
  std::uint64_t transfers = 0;   ///< The transfers that those were fused into.
  std::uint64_t rounds = 0;      ///< Rounds of negotiation.
  std::uint64_t bytes = 0;       ///< Size of the tensors exchanged, after any compression.
  /// Time spent moving and reducing data, which excludes waiting for ranks to be ready.
  std::chrono::nanoseconds transfer_time{0};
};

/// The flight recorder: how far this rank's transfers have got. All ranks launch the same transfers
/// in the same order, so the rank with the lowest count is the one that holds up the rest.
struct Activity {
  std::uint64_t launched = 0;
  /// A transfer on a GPU counts once the engine has seen it end, which may be a second later.
  std::uint64_t completed = 0;
  std::string last_launched;  ///< Such as `allreduce "fc1.weight" and 3 more`; empty if none was.
  std::string last_completed;
};

/// Named operations match across ranks by name, in whatever order they are submitted, and are
/// fused when they are ready together. Unnamed ones match by the order of the calls.
///
/// Any thread may call any method if MPI runs at MPI_THREAD_MULTIPLE. Below that level there is
/// no coordinator thread: operations advance only while a caller waits, and only threads that may
/// call MPI may use the context.
///
/// In a forked child, closing, aborting or destroying the context or its handles does nothing, and
/// operations throw UsageError.
class ROUNDEL_API Context {
 public:
  /// Joins MPI_COMM_WORLD. Starts MPI if the program has not, and then finalises it when the
  /// process exits with status 0.
  explicit Context(const Options& options = {});
  /// Works on private duplicates of `comm`. Every rank of `comm` must call this.
  explicit Context(MPI_Comm comm, const Options& options = {});
  /// Takes a communicator by its Fortran handle, which mpi4py's Comm.py2f() gives.
  static Context from_fortran(int comm, const Options& options = {});
  /// A context that has been moved from may only be destroyed.
  Context(Context&& other) noexcept = default;
  Context& operator=(Context&&) = delete;
  /// Calls close(). If an exception is unwinding the stack it calls abort() instead, and waits for
  /// no rank. An engine that is stuck inside MPI is abandoned once the watchdog has reported it.
  ~Context();

  int rank() const;
  int size() const;
  int local_rank() const;
  int local_size() const;
  int nodes() const;
  /// The index of this rank's node. Nodes are numbered in the order of their lowest ranks.
  int node() const;
  /// Whether MPI runs at MPI_THREAD_MULTIPLE on this rank.
  bool mpi_threads() const;
  const std::string& host_name(int rank) const;
  /// This rank's fair share of the cores in its affinity mask; below 1 if ranks outnumber them.
  double core_share() const;
  /// If the launcher has bound the ranks of some host to a few cores while others lie idle, advice
  /// that gives the flag to use; otherwise empty. The same on all ranks.
  const std::string& binding_hint() const;
  /// Whether this rank exchanges with the others of its node through shared memory, not MPI.
  bool uses_shared_memory() const;
  /// The options in force, after the environment's overrides.
  const Options& options() const;
  Statistics statistics() const;
  /// This works after a failure too, and while the engine is stuck.
  Activity activity() const;

  /// The CUDA ordinal of this rank's GPU, or -1 if the context has none. The constructor selects
  /// it on the calling thread, and so may any later call.
  int gpu() const;
  /// How device tensors travel; `automatic` only if the context has no GPU.
  GpuPath gpu_path() const;
  /// Makes the GPU current on the calling thread, if there is one. Call it first in every thread
  /// that uses CUDA, which otherwise starts on device 0 and takes memory from another rank.
  void select_gpu() const;

  // Each operation has a blocking form, which equals the asynchronous one followed by wait() and is
  // quicker. An output may overlap the input, except that an allreduce's must then be the input.

  /// Reduces over all ranks, in place. Every rank gets the same bits.
  [[nodiscard]] Work allreduce_async(const Tensor& tensor, const ReduceOptions& how,
                                     std::string name = {});
  void allreduce(const Tensor& tensor, const ReduceOptions& how, std::string name = {});
  [[nodiscard]] Work allreduce_async(const ConstTensor& input, const Tensor& output,
                                     const ReduceOptions& how, std::string name = {});
  void allreduce(const ConstTensor& input, const Tensor& output, const ReduceOptions& how,
                 std::string name = {});
  /// Reduces tensors of one type in place, as a single operation. They must not overlap.
  [[nodiscard]] Work allreduce_group_async(const std::vector<Tensor>& tensors,
                                           const ReduceOptions& how, std::string name = {});
  void allreduce_group(const std::vector<Tensor>& tensors, const ReduceOptions& how,
                       std::string name = {});
  /// Sums or averages sparse tensors: row `indices[i]` is row i of `values`, and all other rows are
  /// zero. Ranks may give different numbers of rows, and repeated indices add up.
  [[nodiscard]] Future<SparseRows> allreduce_sparse_async(std::vector<std::int64_t> indices,
                                                          const ConstTensor& values,
                                                          Reduction reduction,
                                                          std::string name = {});
  SparseRows allreduce_sparse(std::vector<std::int64_t> indices, const ConstTensor& values,
                              Reduction reduction, std::string name = {});

  [[nodiscard]] Work broadcast_async(const Tensor& tensor, int root, std::string name = {});
  void broadcast(const Tensor& tensor, int root, std::string name = {});
  /// Broadcasts tensors of one type as a single operation.
  [[nodiscard]] Work broadcast_group_async(const std::vector<Tensor>& tensors, int root,
                                           std::string name = {});
  void broadcast_group(const std::vector<Tensor>& tensors, int root, std::string name = {});
  /// Returns the root's `bytes`, whose length the other ranks need not know.
  std::string broadcast_bytes(std::string bytes, int root, const std::string& name = {});

  // The next three allocate their result unless they are given an `output`, which must then have
  // exactly the result's shape.

  /// Gives every rank all ranks' rows, in rank order. Ranks may have different numbers of rows.
  [[nodiscard]] Future<Rows> allgather_async(const ConstTensor& input, std::string name = {},
                                             const std::optional<Tensor>& output = {});
  Rows allgather(const ConstTensor& input, std::string name = {},
                 const std::optional<Tensor>& output = {});
  /// Reduces over all ranks, and gives each its share of the rows in rank order. The first
  /// `rows % size()` ranks get one row more than the rest.
  [[nodiscard]] Future<Rows> reduce_scatter_async(const ConstTensor& input,
                                                  const ReduceOptions& how, std::string name = {},
                                                  const std::optional<Tensor>& output = {});
  Rows reduce_scatter(const ConstTensor& input, const ReduceOptions& how, std::string name = {},
                      const std::optional<Tensor>& output = {});
  /// Sends the next `splits[r]` rows to each rank r, or equal shares if `splits` is empty, and
  /// returns the rows received, in rank order.
  [[nodiscard]] Future<Rows> alltoall_async(const ConstTensor& input,
                                            std::vector<std::int64_t> splits = {},
                                            std::string name = {},
                                            const std::optional<Tensor>& output = {});
  Rows alltoall(const ConstTensor& input, std::vector<std::int64_t> splits = {},
                std::string name = {}, const std::optional<Tensor>& output = {});

  /// Reduces over all ranks, in place on the root. The other ranks' tensors do not change.
  [[nodiscard]] Work reduce_async(const Tensor& tensor, int root, const ReduceOptions& how,
                                  std::string name = {});
  void reduce(const Tensor& tensor, int root, const ReduceOptions& how, std::string name = {});
  /// Like allgather, but only the root gets rows, and only it may give an `output`.
  [[nodiscard]] Future<Rows> gather_async(const ConstTensor& input, int root, std::string name = {},
                                          const std::optional<Tensor>& output = {});
  Rows gather(const ConstTensor& input, int root, std::string name = {},
              const std::optional<Tensor>& output = {});
  /// The root's `input` holds size() outputs end to end, and the other ranks give none.
  [[nodiscard]] Work scatter_async(const std::optional<ConstTensor>& input, const Tensor& output,
                                   int root, std::string name = {});
  void scatter(const std::optional<ConstTensor>& input, const Tensor& output, int root,
               std::string name = {});

  // Only two ranks take part in a message, whatever collectives are waiting. Messages between two
  // ranks with one tag match in order, and must agree in type and number of elements.

  static constexpr int any_rank = -1;
  /// A send ends only once it has been matched, so two ranks must not both block in one.
  [[nodiscard]] Work send_async(const ConstTensor& tensor, int destination, int tag = 0);
  void send(const ConstTensor& tensor, int destination, int tag = 0);
  /// `source` may be `any_rank`. Work::source() and the blocking form say who sent the message.
  [[nodiscard]] Work recv_async(const Tensor& tensor, int source, int tag = 0);
  int recv(const Tensor& tensor, int source, int tag = 0);

  [[nodiscard]] Work barrier_async(std::string name = {});
  void barrier(std::string name = {});

  /// A rank that has run out of data calls this, as in Horovod. Until every rank has joined, the
  /// others' operations go on without it, and averages count only the ranks that take part. Returns
  /// the rank that joined last, which has the newest weights. Meanwhile an alltoall, a broadcast
  /// from a joined rank, and gradients that are sharded or use PowerSGD are errors.
  int join();

  /// Makes a process set (PyTorch's new_group): a context of its own for `ranks`, numbered in the
  /// order given. Every rank makes this call with the same list; those not in it get nothing. Its
  /// device tensors take this context's GPU path.
  std::optional<Context> subset(const std::vector<int>& ranks);
  /// Like subset(), but only the members call it, in the same order on all of them. On NCCL, every
  /// rank must first have called expect_subsets() or subset().
  Context subset_by_members(const std::vector<int>& ranks);
  void expect_subsets();

  /// Collective, with equal arguments. Returns zeroed memory that is aligned to 256 bytes and may
  /// outlive the context; dropping it is not collective. An in-place allreduce of a large host
  /// tensor at the same offset of such a buffer on all ranks makes no copy inside a node.
  std::shared_ptr<void> allocate(std::size_t bytes, Memory memory = Memory::host);

  /// Copies between any two tensors of one type and size, on the host or the device, and blocks
  /// until that is done. It involves no other rank, and works after the context has failed.
  void copy(const ConstTensor& source, const Tensor& target);

  /// Writes a line to this context's log on standard error, marked with the rank. Control
  /// characters are escaped, and lines are dropped while standard error is blocked.
  void log(LogLevel level, const std::string& message) const;

  /// Collective, and only rank 0's path counts. It first stops any timeline that is being written.
  /// A file that cannot be written is a SettingError on all ranks, and the context still works.
  void start_timeline(const std::string& path);
  /// Collective. The file is whole when this returns. Without a timeline it does nothing.
  void stop_timeline();
  static constexpr const char* default_track = "program";
  /// Whether a timeline is being written, and still has room for this rank's spans.
  bool records_timeline() const;
  /// Puts a span on the timeline, if there is one. Spans of one track should nest or not overlap.
  void add_span(std::string_view name, std::chrono::steady_clock::time_point begin,
                std::chrono::steady_clock::time_point end,
                std::string_view track = default_track) const;

  /// Throws the context's error if it has failed, and otherwise returns at once. A failed exchange
  /// releases the streams that wait for it, so call this while and after you wait for one yourself.
  void check();
  /// Finishes the operations in flight and waits until every rank has closed. May be repeated.
  void close();
  /// Fails the context here and on every other rank, whose errors quote `reason`. Does not block
  /// on other ranks. Aborting a process set leaves the context that it came from working.
  void abort(const std::string& reason) noexcept;

 private:
  friend class Gradients;
  explicit Context(std::shared_ptr<detail::Engine> engine);

  std::shared_ptr<detail::Engine> engine_;
};

}  // namespace roundel
