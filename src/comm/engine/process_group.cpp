#include "comm/engine/process_group.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "comm/health/startup.hpp"
#include "comm/health/timeouts.hpp"
#include "comm/transport/control_channel.hpp"

namespace roundel::detail {
namespace {

/// What some ranks tell the others in the start-up handshake. Equal values travel once.
struct Handshake {
  RankGroups places;  ///< Encoded placements without their cores, so a node's ranks share one.
  RankGroups cores;
  RankGroups errors;
  std::vector<RankGroups> job_wide_values;
  std::vector<std::string> warnings;  ///< They are sorted.
  Duration shortest_limit{0};
  bool all_allow_threads = false;
  bool first_wants_timeline = false;
  bool any_wants_timeline = false;
  // A value may be set on one rank and be the default on another, but all must tune alike.
  bool fixes_fusion_threshold = false;
  bool fixes_algorithm = false;

  void merge(Handshake next) {
    places.merge(std::move(next.places));
    cores.merge(std::move(next.cores));
    errors.merge(std::move(next.errors));
    wire::require(job_wide_values.size() == next.job_wide_values.size());
    for (std::size_t index = 0; index < job_wide_values.size(); ++index) {
      job_wide_values[index].merge(std::move(next.job_wide_values[index]));
    }
    for (const std::string& warning : next.warnings) add_warning(warning);
    shortest_limit = std::min(shortest_limit, next.shortest_limit);
    all_allow_threads &= next.all_allow_threads;
    any_wants_timeline |= next.any_wants_timeline;
    fixes_fusion_threshold |= next.fixes_fusion_threshold;
    fixes_algorithm |= next.fixes_algorithm;
  }

  void add_warning(const std::string& warning) {
    const auto place = std::ranges::lower_bound(warnings, warning);
    if (place == warnings.end() || *place != warning) warnings.insert(place, warning);
  }

  auto fields() {
    return std::tie(places, cores, errors, job_wide_values, warnings, shortest_limit,
                    all_allow_threads, first_wants_timeline, any_wants_timeline,
                    fixes_fusion_threshold, fixes_algorithm);
  }
};

Handshake begin_handshake(int rank, Placement placement, const Settings& settings,
                          bool allows_threads) {
  const Options& options = settings.options;
  Handshake mine;
  mine.cores = RankGroups::of(rank, wire::encode(std::exchange(placement.cores, {})));
  mine.places = RankGroups::of(rank, wire::encode(placement));
  mine.errors = RankGroups::of(rank, describe_list(settings.errors, 8, "; "));
  for (const auto& setting : job_wide_settings(options)) {
    mine.job_wide_values.push_back(RankGroups::of(rank, setting.second));
  }
  for (const std::string& warning : settings.warnings) mine.add_warning(warning);
  mine.shortest_limit = std::min({options.stall_warning, options.timeout, options.dead_after});
  mine.all_allow_threads = allows_threads;
  mine.first_wants_timeline = mine.any_wants_timeline = !options.timeline.empty();
  mine.fixes_fusion_threshold = settings.fixes_fusion_threshold;
  mine.fixes_algorithm = settings.fixes_algorithm;
  return mine;
}

/// Returns each rank's placement. Only those on `machine` have their cores.
std::vector<Placement> unpack_placements(const Handshake& all, int size, int machine) {
  std::vector<Placement> of_rank(size);
  for (const auto& [place, ranks] : all.places.groups()) {
    for (const int rank : ranks.list()) of_rank.at(rank) = wire::decode<Placement>(place);
  }
  for (const auto& [cores, ranks] : all.cores.groups()) {
    for (const int rank : ranks.list()) {
      Placement& placement = of_rank.at(rank);
      if (placement.machine == machine) placement.cores = wire::decode<std::vector<int>>(cores);
    }
  }
  return of_rank;
}

/// Collective. Each machine's ranks look at its cores, and the first hint counts.
std::string agree_on_binding_hint(const Communicator& ranks, std::vector<Placement> placements,
                                  int machine) {
  std::erase_if(placements, [&](const Placement& other) { return other.machine != machine; });
  for (Placement& placement : placements) placement.machine = 0;
  const auto keep_first = [](std::string& hint, const std::string& next) {
    if (hint.empty()) hint = next;
  };
  return ranks.broadcast(ranks.reduce_object(find_binding_hint(placements), keep_first));
}

/// Returns what is wrong with the ranks' settings, or nothing. All ranks get the same text.
std::string find_setting_error(const Handshake& all, const Options& options,
                               const std::vector<std::string>& hosts) {
  if (std::string error = all.errors.describe_first_problem(hosts); !error.empty()) return error;

  std::size_t index = 0;
  for (const auto& setting : job_wide_settings(options)) {
    const std::string differences = all.job_wide_values.at(index++).describe_differences(hosts);
    if (differences.empty()) continue;
    return fmt::format(
        "{} must be equal on all ranks, but is {}. Pass it to every host (mpirun -x).",
        setting.first, differences);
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
    expect_notices_from(send_abort_notice(*ranks_, notice));
    throw CommunicationError(notice.message);
  } catch (const std::exception& error) {
    send_abort_notice(
        *ranks_, {rank(), fmt::format("rank {} failed at start-up: {}", rank(), error.what())});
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
  const int machine = ranks_->first_rank_on_machine();
  Handshake all = ranks_->broadcast_object(ranks_->reduce_object(begin_handshake(
      rank(), find_placement(machine, mine.host_name), settings_, mpi_.allows_threads())));
  settings_.fixes_fusion_threshold = all.fixes_fusion_threshold;
  settings_.fixes_algorithm = all.fixes_algorithm;
  std::vector<Placement> placements = unpack_placements(all, size(), machine);
  topology_.emplace(placements, rank());
  binding_hint_ = agree_on_binding_hint(*ranks_, std::move(placements), machine);

  if (const std::string error = find_setting_error(all, mine, topology_->hosts); !error.empty()) {
    throw SettingError(error);
  }
  if (all.all_allow_threads && mine.heartbeats) {
    heartbeat_ = std::min<Duration>(std::chrono::seconds(1), all.shortest_limit / 4);
  }
  if (all.first_wants_timeline) {
    timeline_phase_ = "for rank 0 to open the timeline";
    if (!mine.timeline.empty()) timeline_phase_ += " " + escape_controls(mine.timeline);
    watchdog_.enter_phase(timeline_phase_.c_str());
    start_timeline(mine.timeline);
  } else if (all.any_wants_timeline) {
    all.add_warning("no timeline is written, since rank 0 was not asked for one as others were");
  }
  if (rank() != 0) return;
  for (const std::string& warning : all.warnings) startup_log.write(LogLevel::warning, warning);
  if (!all.all_allow_threads) {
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
    if (!has_closed && ranks_) discard_abort_notices(*ranks_, awaited_notices_);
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
