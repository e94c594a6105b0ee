// Everything that the ranks set up together at start-up. The accessors of constants suit any
// thread; the rest belongs to the thread that is driving the engine.
#pragma once

#include <mpi.h>

#include <memory>
#include <optional>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "comm/collectives/host_collectives.hpp"
#include "comm/engine/gpu_choice.hpp"
#include "comm/engine/gpu_path.hpp"
#include "comm/health/activity_record.hpp"
#include "comm/health/engine_watchdog.hpp"
#include "comm/health/watch.hpp"
#include "comm/trace/timeline.hpp"
#include "comm/transport/fabric.hpp"
#include "comm/transport/mpi_session.hpp"
#include "comm/transport/topology.hpp"

namespace roundel::detail {

class Job {
 public:
  enum class Ending {
    closed,
    aborted,  ///< By the program, on this rank or another.
    failed,
    stuck,  ///< A thread is still inside a call. It uses the job, which must never be destroyed.
  };

  /// The job of `comm`, or of MPI_COMM_WORLD, starting MPI if need be, if there is none.
  Job(std::optional<MPI_Comm> comm, Settings settings);
  /// Collective. The accessors work once it has returned. Call end() even if it throws.
  void start();
  /// Closes the timeline, frees what MPI holds for a job that has closed, and ends the MPI session.
  /// Returns false if the job is stuck, as it was or in one of these calls.
  bool end(Ending ending) noexcept;

  /// With what the ranks have agreed on.
  const Settings& settings() const { return settings_; }
  const Options& options() const { return settings_.options; }
  const Log& log() const { return log_; }
  const Topology& topology() const { return *topology_; }
  int rank() const { return ranks_->rank(); }
  int size() const { return ranks_->size(); }
  bool allows_threads() const { return mpi_.allows_threads(); }
  bool uses_shared_memory() const { return fabric_->has_neighbours(); }
  const std::string& binding_hint() const { return binding_hint_; }
  ActivityRecord& activity() { return activity_; }
  const ActivityRecord& activity() const { return activity_; }
  /// Null if there is none.
  Timeline* timeline() const { return timeline_.get(); }
  EngineWatchdog& watchdog() { return watchdog_; }
  /// How often an idle rank joins a round. Nothing if heartbeats are off, or some rank has no
  /// coordinator thread.
  std::optional<Duration> heartbeat() const { return heartbeat_; }

  /// Null if the job runs on the host alone.
  Device* gpu() const { return gpu_ ? gpu_->device.get() : nullptr; }
  int gpu_ordinal() const { return gpu_ ? gpu_->ordinal : -1; }
  GpuPath gpu_path() const { return gpus_.path; }
  Device& device(Memory memory) const { return memory == Memory::host ? host_ : *gpu(); }
  void select_gpu() const {
    if (gpu_) gpu_->device->select();
  }

  MpiSession& mpi() { return mpi_; }
  /// Numbers Gradients objects, equally on all ranks.
  int next_gradients_number() { return gradients_made_++; }
  Watch& watch() { return watch_; }
  const Communicator& ranks() const { return *ranks_; }
  Fabric& fabric() { return *fabric_; }
  Collectives& collectives(Memory memory);
  HostCollectives& host_collectives() { return *host_collectives_; }
  GpuCollectives* gpu_collectives() { return gpus_.collectives.get(); }

 private:
  void set_up();
  void meet(const Log& notes);
  void connect(const Log& notes);
  bool release_mpi_objects(bool has_closed);

  MpiSession mpi_;
  MPI_Comm parent_;
  int world_size_ = 0;
  Settings settings_;
  std::string timeline_phase_;  ///< The watchdog points to it.
  Log log_;
  ActivityRecord activity_;
  EngineWatchdog watchdog_;
  Watch watch_;
  std::optional<Communicator> ranks_;
  int gradients_made_ = 0;
  std::optional<Duration> heartbeat_;
  std::optional<Topology> topology_;
  std::string binding_hint_;
  std::unique_ptr<Timeline> timeline_;
  std::optional<Fabric> fabric_;
  mutable HostDevice host_;  ///< It has no state.
  std::optional<HostCollectives> host_collectives_;
  std::optional<GpuChoice> gpu_;
  ConnectedGpus gpus_{GpuPath::automatic, nullptr};
};

}  // namespace roundel::detail
