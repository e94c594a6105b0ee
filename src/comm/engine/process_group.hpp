// The process group: all that the ranks of a context set up together at start-up. Any thread may
// call the const methods; the rest belong to the thread that is driving the engine.
#pragma once

#include <mpi.h>

#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "base/log.hpp"
#include "comm/collectives/buffer_registry.hpp"
#include "comm/collectives/host_collectives.hpp"
#include "comm/engine/gpu_setup.hpp"
#include "comm/health/flight_recorder.hpp"
#include "comm/health/wait_monitor.hpp"
#include "comm/health/watchdog.hpp"
#include "comm/settings/settings.hpp"
#include "comm/trace/timeline.hpp"
#include "comm/transport/hierarchy.hpp"
#include "comm/transport/mpi_session.hpp"
#include "comm/transport/topology.hpp"

namespace roundel::detail {

class ProcessGroup {
 public:
  enum class Ending {
    closed,
    aborted,  ///< The program aborted, on this rank or another.
    failed,
    stuck,  ///< A thread is stuck in a call that uses the group, so it must not be destroyed.
  };

  /// Takes the ranks of `comm`. Without one it takes MPI_COMM_WORLD, and starts MPI if need be.
  /// A process set is given its parent's `launch_order`, if that uses NCCL.
  ProcessGroup(std::optional<MPI_Comm> comm, Settings settings,
               std::shared_ptr<LaunchOrder> launch_order);
  /// Collective. The accessors work once it has returned. Call end() even if it throws.
  void start();
  /// Closes the timeline, frees MPI's objects after a clean close, and ends the MPI session.
  /// Returns false if the group was stuck already or got stuck here.
  bool end(Ending ending) noexcept;

  /// The settings, including what the ranks agreed on in the handshake.
  const Settings& settings() const { return settings_; }
  const Options& options() const { return settings_.options; }
  const Log& log() const { return log_; }
  const Topology& topology() const { return *topology_; }
  int rank() const { return ranks_->rank(); }
  int size() const { return ranks_->size(); }
  bool allows_threads() const { return mpi_.allows_threads(); }
  bool uses_shared_memory() const { return hierarchy_->has_local_peers(); }
  const std::string& binding_hint() const { return binding_hint_; }
  FlightRecorder& flight_recorder() { return flight_recorder_; }
  const FlightRecorder& flight_recorder() const { return flight_recorder_; }
  /// Returns null unless a timeline has been started, and not stopped.
  Timeline* timeline() const { return timeline_; }
  /// Collective. Only rank 0's path counts, and a bad one is a SettingError on all ranks.
  void start_timeline(const std::string& path);
  /// Collective. Returns the timeline, which the caller must close, or null if there was none.
  Timeline* stop_timeline();
  EngineWatchdog& watchdog() { return watchdog_; }
  /// How often an idle rank enters a round. There is no heartbeat if the options turn it off, or if
  /// some rank has no coordinator thread.
  std::optional<Duration> heartbeat() const { return heartbeat_; }

  /// Returns null if the group runs on the host alone.
  Device* gpu() const { return gpu_ ? gpu_->device.get() : nullptr; }
  int gpu_ordinal() const { return gpu_ ? gpu_->ordinal : -1; }
  GpuPath gpu_path() const { return gpus_.path; }
  Device& device(Memory memory) const { return memory == Memory::host ? host_ : *gpu(); }
  void select_gpu() const {
    if (gpu_) gpu_->device->select();
  }

  MpiSession& mpi() { return mpi_; }
  /// Numbers Gradients objects, equally on all ranks.
  int next_gradients_number() { return gradients_count_++; }
  WaitMonitor& monitor() { return monitor_; }
  const Communicator& ranks() const { return *ranks_; }
  CommHierarchy& hierarchy() { return *hierarchy_; }
  Collectives& collectives(Memory memory) {
    if (memory == Memory::host) return *host_collectives_;
    return *gpus_.collectives;
  }
  HostCollectives& host_collectives() { return *host_collectives_; }
  BufferRegistry& buffers() { return buffers_; }
  GpuCollectives* gpu_collectives() { return gpus_.collectives.get(); }
  /// end() waits briefly for these ranks' copies of an abort notice.
  void expect_notices_from(std::vector<int> ranks) { awaited_notices_ = std::move(ranks); }
  /// It is null unless this group takes turns on its GPU with others.
  std::shared_ptr<LaunchOrder> launch_order() const {
    return gpus_.collectives ? gpus_.collectives->launch_order() : nullptr;
  }

 private:
  void set_up();
  void handshake(const Log& startup_log);
  void connect(const Log& startup_log);
  bool release_mpi_objects(bool has_closed);

  MpiSession mpi_;
  MPI_Comm parent_;
  int world_size_ = mpi_world_size();
  Settings settings_;
  std::string timeline_phase_;  ///< The watchdog points to it.
  Log log_;
  FlightRecorder flight_recorder_;
  EngineWatchdog watchdog_;
  WaitMonitor monitor_;
  std::optional<Communicator> ranks_;
  std::vector<int> awaited_notices_;
  int gradients_count_ = 0;
  std::optional<Duration> heartbeat_;
  std::optional<Topology> topology_;
  std::string binding_hint_;
  /// Stopped timelines stay, since another thread may be about to add a span.
  std::vector<std::unique_ptr<Timeline>> timelines_;
  std::atomic<Timeline*> timeline_{nullptr};
  std::optional<CommHierarchy> hierarchy_;
  mutable HostDevice host_;  ///< HostDevice has no state to protect.
  std::optional<HostCollectives> host_collectives_;
  BufferRegistry buffers_;
  std::shared_ptr<LaunchOrder> parents_launch_order_;  ///< Only start-up uses it.
  std::optional<GpuChoice> gpu_;
  ConnectedGpus gpus_{GpuPath::automatic, nullptr};
};

struct GroupFailure {
  std::exception_ptr error;  ///< What this rank's operations fail with.
  bool is_user_abort = false;
};

/// Reports why the group has failed to the log, the other ranks and the program (failure.cpp).
GroupFailure propagate_failure(ProcessGroup& group, const std::exception_ptr& cause) noexcept;

}  // namespace roundel::detail
