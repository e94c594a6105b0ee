#include "comm/engine/process_group.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "comm/health/startup.hpp"
#include "comm/health/timeouts.hpp"
#include "comm/transport/control_channel.hpp"

namespace roundel::detail {
namespace {

/// What each rank tells the others in the start-up handshake.
struct RankInfo {
  Placement placement;
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
  std::vector<std::string> job_wide_values;
  bool allows_threads = false;
  Duration shortest_limit{0};
  bool wants_timeline = false;
  bool fixes_fusion_threshold = false;
  bool fixes_algorithm = false;

  auto fields() {
    return std::tie(placement, errors, warnings, job_wide_values, allows_threads, shortest_limit,
                    wants_timeline, fixes_fusion_threshold, fixes_algorithm);
  }
};

/// Returns what is wrong with the ranks' settings, or nothing. All ranks get the same text.
std::string find_setting_error(const std::vector<RankInfo>& infos, const Options& options,
                               const std::vector<std::string>& hosts) {
  const auto errors =
      map_each(infos, [](const RankInfo& info) { return describe_list(info.errors, 8, "; "); });
  if (std::string error = describe_first_problem(errors, hosts); !error.empty()) return error;

  std::size_t index = 0;
  for (const auto& setting : job_wide_settings(options)) {
    const auto values =
        map_each(infos, [&](const RankInfo& info) { return info.job_wide_values.at(index); });
    if (const std::string differences = describe_differences(values, hosts); !differences.empty()) {
      return fmt::format(
          "{} must be equal on all ranks, but is {}. Pass it to every host (mpirun -x).",
          setting.first, differences);
    }
    ++index;
  }
  return {};
}

Options without_handler(Options options) {
  options.on_failure = nullptr;
  return options;
}

}  // namespace

ProcessGroup::ProcessGroup(std::optional<MPI_Comm> comm, Settings settings,
                           std::shared_ptr<LaunchOrder> launch_order)
    : mpi_(
          comm ? std::function<void()>() : [&] { start_mpi(settings.options); },
          [options = without_handler(settings.options)] { finalize_mpi_at_exit(options); }),
      parent_(comm.value_or(MPI_COMM_WORLD)),
      settings_(std::move(settings)),
      log_(mpi_rank(parent_), settings_.options.log_level),
      watchdog_(mpi_rank(parent_), settings_.options, log_, flight_recorder_),
      monitor_(mpi_rank(parent_), settings_, log_, flight_recorder_, watchdog_),
      parents_launch_order_(std::move(launch_order)) {}

void ProcessGroup::start() {
  monitor_.set_isolating(allows_threads() && !options().on_failure);
  monitor_.isolate([this] { set_up(); });
  if (!gpu_) return;
  select_gpu();
  monitor_.set_isolating(true);
  monitor_.isolate([this] { select_gpu(); });  // The helper thread keeps this choice.
}

void ProcessGroup::set_up() {
  ranks_.emplace(Communicator::duplicate(parent_, monitor_));
  monitor_.attach(*ranks_);
  // A process set stays quiet, because its parent context has logged the same already.
  const Log startup_log(rank(), settings_.inherited ? LogLevel::off : settings_.options.log_level);
  try {
    handshake(startup_log);
    connect(startup_log);
  } catch (const SettingError&) {
    throw;  // Every rank has got this far, and throws the same.
  } catch (const AbortNotice& notice) {
    throw CommunicationError(notice.message);
  } catch (const std::exception& error) {
    send_abort_notice(*ranks_,
                      {fmt::format("rank {} failed at start-up: {}", rank(), error.what()), {}});
    throw;
  }
}

void ProcessGroup::connect(const Log& startup_log) {
  const Options& options = settings_.options;
  watchdog_.enter_phase("for the ranks to set up shared memory and the lanes between nodes",
                        /*connects_hosts=*/true);
  hierarchy_.emplace(*ranks_, *topology_, options.shared_memory, startup_log);
  host_collectives_.emplace(*hierarchy_, log_);
  watchdog_.enter_phase("for the ranks to find and open their GPUs");
  gpu_ = choose_gpu(*ranks_, *topology_, options, startup_log);
  if (gpu_) {
    MpiSession::close_contexts_first_at_exit();
    watchdog_.enter_phase("for the GPUs to connect");
    gpus_ = connect_gpus(
        *gpu_, {*gpu_->device, *hierarchy_, monitor_.device_policy(), options.fusion_threshold},
        *host_collectives_, *topology_, options, startup_log,
        std::exchange(parents_launch_order_, nullptr));
  }
  monitor_.begin({&topology_->hosts, heartbeat_.has_value(), topology_->core_share >= 1});
  watchdog_.begin({describe_ranks({rank()}, topology_->hosts), heartbeat_.has_value(), size() > 1,
                   gpu_.has_value()});
  log_.write(LogLevel::debug,
             fmt::format("rank {} of {} on {}, sharing memory with {} others; {} nodes", rank(),
                         size(), topology_->hosts[rank()], hierarchy_->local().size() - 1,
                         topology_->nodes.size()));
}

void ProcessGroup::handshake(const Log& startup_log) {
  watchdog_.enter_phase("for the ranks to compare their hosts and settings",
                        /*connects_hosts=*/true);
  const Options& mine = settings_.options;
  RankInfo my_info{find_placement(ranks_->first_rank_on_machine(), mine.host_name),
                   settings_.errors,
                   settings_.warnings,
                   {},
                   mpi_.allows_threads(),
                   std::min({mine.stall_warning, mine.timeout, mine.dead_after}),
                   !mine.timeline.empty(),
                   settings_.fixes_fusion_threshold,
                   settings_.fixes_algorithm};
  for (const auto& setting : job_wide_settings(mine)) {
    my_info.job_wide_values.push_back(setting.second);
  }

  const std::vector<RankInfo> infos = ranks_->allgather_object(my_info);
  std::vector<Placement> placements;
  std::set<std::string> warnings;
  bool all_allow_threads = true;
  Duration period = std::chrono::seconds(1);
  for (const RankInfo& info : infos) {
    placements.push_back(info.placement);
    warnings.insert(info.warnings.begin(), info.warnings.end());
    all_allow_threads &= info.allows_threads;
    // A value may be set on one rank and be the default on another, but all must tune alike.
    settings_.fixes_fusion_threshold |= info.fixes_fusion_threshold;
    settings_.fixes_algorithm |= info.fixes_algorithm;
    period = std::min(period, info.shortest_limit / 4);
  }
  topology_.emplace(placements, rank());
  binding_hint_ = find_binding_hint(placements);

  if (const std::string error = find_setting_error(infos, mine, topology_->hosts); !error.empty()) {
    throw SettingError(error);
  }
  if (all_allow_threads && mine.heartbeats) heartbeat_ = period;
  if (infos.front().wants_timeline) {
    timeline_phase_ = "for rank 0 to open the timeline";
    if (!mine.timeline.empty()) timeline_phase_ += " " + escape_controls(mine.timeline);
    watchdog_.enter_phase(timeline_phase_.c_str());
    start_timeline(mine.timeline);
  } else if (std::ranges::any_of(infos, &RankInfo::wants_timeline)) {
    warnings.insert("no timeline is written, since rank 0 was not asked for one as others were");
  }
  if (rank() != 0) return;
  for (const std::string& warning : warnings) startup_log.write(LogLevel::warning, warning);
  if (!all_allow_threads) {
    startup_log.write(
        LogLevel::info,
        "MPI was started without MPI_THREAD_MULTIPLE, so exchanges run only while a caller "
        "waits and do not overlap with computation");
  }
}

void ProcessGroup::start_timeline(const std::string& path) {
  Options with_path = options();
  with_path.timeline = path;
  std::unique_ptr<Timeline> started = Timeline::start(*ranks_, *topology_, with_path, log_);
  if (started) timeline_ = timelines_.emplace_back(std::move(started)).get();
}

Timeline* ProcessGroup::stop_timeline() {
  if (timeline() != nullptr) timeline()->stop();
  return timeline_.exchange(nullptr);
}

bool ProcessGroup::end(Ending ending) noexcept {
  using EndState = MpiSession::EndState;
  watchdog_.stop();
  if (ending != Ending::stuck && timeline() != nullptr) timeline()->close(call_timeout(options()));
  if (ending == Ending::stuck || !release_mpi_objects(ending == Ending::closed)) {
    mpi_.end(EndState::mpi_is_stuck);
    return false;
  }
  const bool is_whole_world = ranks_ && size() == world_size_;
  if (ending == Ending::closed) {
    mpi_.end(is_whole_world ? EndState::all_ranks_alive : EndState::unchanged);
  } else if (ending == Ending::aborted && (settings_.inherited || !is_whole_world)) {
    mpi_.end(EndState::unchanged);  // Ranks outside this group know nothing of it, and finalise.
  } else {
    mpi_.end(EndState::ranks_may_be_dead);
  }
  return true;
}

bool ProcessGroup::release_mpi_objects(bool has_closed) {
  const auto release = [this, has_closed] {
    if (has_closed && hierarchy_) hierarchy_->release();
    if (has_closed && ranks_) ranks_->release();
    mpi_.detach();
  };
  if (!allows_threads()) {
    release();
    return true;
  }
  monitor_.helper().post(release);
  if (monitor_.helper().wait_for(call_timeout(options()))) return true;
  log_.write(LogLevel::error,
             fmt::format("gave up ({}): waited {} for MPI to free the context's communicators",
                         call_timeout_name(options()), describe_duration(call_timeout(options()))));
  return false;
}

}  // namespace roundel::detail
