// Decides which thread drives the Coordinator. Normally that is the background thread; a caller
// that is blocked anyway drives instead, which saves two wake-ups on a small operation and is the
// only way when MPI allows no threads. Any thread may call any method.
//
// A thread that is stuck inside MPI or NCCL cannot be made to throw. So a caller that drives
// isolates those calls: a helper thread makes them. If that thread or the background one gets
// stuck, callers leave it behind with an error, and the engine is never freed. A round on one node,
// with host tensors that have been exchanged before, makes no such call and pays nothing for this.
#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_set>
#include <vector>

#include "comm/engine/coordinator.hpp"
#include "comm/engine/failure.hpp"
#include "comm/engine/job.hpp"

namespace roundel::detail {

class Engine {
 public:
  enum class Start {
    now,      ///< Wake the background thread.
    at_wait,  ///< The caller is about to wait, and will drive.
  };

  enum class Isolation {
    unless_handled,  ///< A program with Options::on_failure can end itself, and saves the cost.
    always,          ///< For destructors.
  };

  /// Collective.
  static std::shared_ptr<Engine> start(std::optional<MPI_Comm> comm, Settings settings);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const Job& job() const { return job_; }
  int uncaught_exceptions_at_start() const { return uncaught_exceptions_at_start_; }
  Statistics statistics() const;

  void submit(const OperationPointer& operation, Start start);
  /// Returns when the operation is done, well or badly; on a GPU that means queued.
  void wait(Operation& operation, Isolation isolation = Isolation::unless_handled);
  /// Like wait(), but gives up after `limit`, and never drives.
  bool wait_for(const Operation& operation, Duration limit);
  /// Whether the operation has failed, or has ended on the GPU too.
  bool poll(Operation& operation);
  /// Blocks until the GPU reaches the end of a transfer. Throws if the context has failed.
  void await(Event& event, Isolation isolation = Isolation::unless_handled);
  /// For work that needs no other rank, and so goes on after a failure.
  void await_local(Event& event);
  /// Throws if the context has failed.
  void check();

  void close();
  /// Logs the error that close() would throw.
  void close_quietly() noexcept;
  void abort(const std::string& reason) noexcept;

 private:
  using Lock = std::unique_lock<std::mutex>;

  Engine(std::optional<MPI_Comm> comm, Settings settings) : job_(comm, std::move(settings)) {}
  ~Engine() = default;
  static void destroy(Engine* engine) noexcept;
  void connect();

  bool isolates(Isolation isolation) const;
  void run_in_background();
  template <class Done>
  void drive_until(Lock& lock, Isolation isolation, Done done);
  bool round_is_due() const { return has_news_ || Clock::now() >= next_round_; }
  void drive(Lock& lock, bool isolating);
  void run_round(bool closing);
  /// Runs `task` as the driver, without the lock, and fails the context if it throws.
  template <class Task>
  void as_driver(Lock& lock, bool isolating, Task task);
  void handle_failure(const std::exception_ptr& cause) noexcept;
  /// Frees the program's streams, and any of its threads that are waiting for them. Returns false
  /// if the GPU may still be working.
  bool abort_gpu() noexcept;
  /// For the program's own calls only, and never as the driver, since heartbeats would stop if the
  /// GPU got new work just before cudaFree.
  void trim_gpu_cache();
  /// Fails the context without the driver, which is stuck. The lock is held, as for the next.
  void leave_driver_behind();
  void fail_if_left_behind(Operation& operation);
  /// Looks for failures without entering a round, unless another thread is driving.
  void supervise(Isolation isolation);
  void throw_if_failed(Isolation isolation);
  /// Looks for another rank's alarm or an error of NCCL's, whether or not a thread is driving.
  void probe() noexcept;
  void poll_for(const std::function<bool()>& done);
  void finish(std::span<const OperationPointer> operations, const Statistics& gained);
  void fail_everything();
  void shut_down() noexcept;
  bool probes_have_ended();

  const int uncaught_exceptions_at_start_ = std::uncaught_exceptions();
  Job job_;
  std::optional<Coordinator> coordinator_;  ///< For the driver only, like the next three.
  std::vector<OperationPointer> accepting_;
  SpreadFailure spread_;
  std::optional<Worker> gpu_aborter_;

  mutable std::mutex mutex_;
  std::condition_variable wake_thread_;
  std::condition_variable wake_callers_;
  std::vector<OperationPointer> inbox_;
  std::unordered_set<std::string_view> names_in_flight_;  ///< Views of the operations' own.
  Statistics statistics_;
  std::exception_ptr failure_;
  Clock::time_point next_round_;
  int blocked_callers_ = 0;
  bool driving_ = false;
  bool has_news_ = false;  ///< A submission, close or abort that the coordinator has not seen.
  bool has_work_ = false;  ///< The coordinator has unmatched operations.
  bool joining_ = false;
  bool closing_ = false;
  bool failure_was_seen_ = false;  ///< By a handle or a call, so close() need not repeat it.
  bool stopped_ = false;           ///< Closed on all ranks, or failed.
  bool left_behind_ = false;       ///< The driver is stuck, and keeps the coordinator.
  int probes_ = 0;                 ///< Those under way, which need the communicator.
  std::optional<Worker> prober_;   ///< Started when a probe is first isolated.

  std::atomic<bool> probe_found_fault_{false};
  /// Set before NCCL is aborted, after which events are reached without their work being done.
  std::atomic<bool> failing_{false};
  std::once_flag shut_down_;
  bool may_be_freed_ = true;
  std::thread thread_;
};

}  // namespace roundel::detail
