#include "comm/trace/timeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <system_error>
#include <utility>

#include "base/text.hpp"

namespace roundel {
namespace {

/// Collections come sooner at first, so that an early failure leaves something of every rank.
constexpr std::uint64_t rounds_between_collections = 256;
/// Rank 0 writes its own events this often, as a launcher may kill it before it hears of a failure.
constexpr Duration own_write_interval = std::chrono::milliseconds(200);
/// The report of a failure waits this long for the file, well within the watchdog's shortest limit.
constexpr Duration failure_flush_timeout = std::chrono::milliseconds(500);
/// Clocks drift apart by some tens of microseconds a second.
constexpr Duration clock_sync_interval = std::chrono::seconds(5);
constexpr std::size_t min_rank_quota = 4096;
/// This much of each quota is kept for the file's header and the event that marks a truncation.
constexpr std::size_t reserved_bytes = 512;
/// MPI sends less than 2 GiB at once.
constexpr std::size_t max_timeline_bytes = std::size_t{2000} << 20;

/// Rank 0 broadcasts this after it has tried to open the file.
struct OpenResult {
  std::string error;
  std::size_t quota = 0;  ///< It is 0 if nothing is to be recorded.
  Clock::time_point origin{};

  auto fields() { return std::tie(error, quota, origin); }
};

/// What some ranks send up the tree in a collection.
struct Collected {
  std::string events;
  int truncated_ranks = 0;

  void merge(Collected&& next) {
    events += next.events;
    truncated_ranks += next.truncated_ranks;
  }
  auto fields() { return std::tie(events, truncated_ranks); }
};

/// Rank 0 broadcasts this after each collection.
struct CollectReply {
  bool complete = false;
  bool sync_clocks = false;
};

OpenResult open_timeline(const Options& options, std::size_t ranks, const Log& log,
                         std::optional<trace::TraceFile>& file) {
  if (options.timeline.empty()) return {};
  const std::size_t quota = options.timeline_limit / ranks;
  if (quota < min_rank_quota || options.timeline_limit > max_timeline_bytes) {
    return {fmt::format("ROUNDEL_TIMELINE_LIMIT is {}, but for this job must be from {} to {}",
                        describe_bytes(options.timeline_limit),
                        describe_bytes(min_rank_quota * ranks),
                        describe_bytes(max_timeline_bytes))};
  }
  try {
    file.emplace(options.timeline);
    return {{}, quota, Clock::now()};
  } catch (const std::system_error& error) {
    if (error.code().value() != EWOULDBLOCK) {
      return {
          fmt::format("cannot write the timeline to {}: {}. Name a regular file in a folder that "
                      "rank 0 can write to.",
                      escape_controls(options.timeline), error.code().message())};
    }
    // The variable reaches every context of a program, so this is no error.
    log.write(LogLevel::warning,
              fmt::format("another context is writing the timeline {}, so this one records none",
                          escape_controls(options.timeline)));
    return {};
  }
}

constexpr int clock_round_trips = 8;

struct ClockOffset {
  Duration ahead{0};  ///< How far the clock is ahead of rank 0's.
  Duration error{0};  ///< The most by which that may be wrong.
};

void send_time(const Communicator& ranks, int peer) {
  const auto time = std::make_shared<Clock::time_point>(Clock::now());
  Requests requests(ranks.wait_policy(), time);
  ranks.isendrecv(peer, std::as_bytes(std::span(time.get(), 1)), {}, requests);
  requests.wait();
}

Clock::time_point receive_time(const Communicator& ranks, int peer) {
  const auto time = std::make_shared<Clock::time_point>();
  Requests requests(ranks.wait_policy(), time);
  ranks.isendrecv(peer, {}, std::as_writable_bytes(std::span(time.get(), 1)), requests);
  requests.wait();
  return *time;
}

ClockOffset ask_for_time(const Communicator& ranks, int peer) {
  ClockOffset best{{}, Duration::max()};
  for (int trip = 0; trip < clock_round_trips; ++trip) {
    const Clock::time_point asked = Clock::now();
    send_time(ranks, peer);
    const Clock::time_point theirs = receive_time(ranks, peer);
    const Duration half = (Clock::now() - asked) / 2;
    if (half < best.error) best = {theirs - (asked + half), half};
  }
  return best;
}

/// Collective. Compares this node's clock with rank 0's, as NTP does: a reply was stamped between
/// the request and its arrival, and the quickest of several round trips narrows that down most. The
/// nodes' first ranks do so down a tree, and each passes the result down a tree of its node's
/// ranks.
ClockOffset measure_clock_offset(const Communicator& ranks, const Topology& topology) {
  if (topology.nodes.size() == 1) return {};
  const std::vector<int>& node = topology.nodes[topology.node];
  const BinomialTree in_node(static_cast<int>(node.size()));
  const BinomialTree of_nodes(static_cast<int>(topology.nodes.size()));
  ClockOffset mine;
  if (topology.local_rank != 0) {
    mine = wire::decode<ClockOffset>(ranks.receive(node[in_node.parent(topology.local_rank)]));
  } else if (topology.node != 0) {
    const int parent = topology.nodes[of_nodes.parent(topology.node)].front();
    for (int trip = 0; trip < clock_round_trips; ++trip) {
      receive_time(ranks, parent);
      send_time(ranks, parent);
    }
    mine = wire::decode<ClockOffset>(ranks.receive(parent));
  }
  ranks.send(
      map_each(in_node.children(topology.local_rank), [&](int child) { return node[child]; }),
      wire::encode(mine));
  if (topology.local_rank != 0) return mine;
  std::vector<int> children = of_nodes.children(topology.node);
  std::ranges::reverse(children);  // The last has the deepest subtree.
  for (const int child : children) {
    const int peer = topology.nodes[child].front();
    const ClockOffset step = ask_for_time(ranks, peer);
    ranks.send({peer}, wire::encode(ClockOffset{mine.ahead + step.ahead, mine.error + step.error}));
  }
  return mine;
}

}  // namespace

std::unique_ptr<Timeline> Timeline::start(const Communicator& ranks, const Topology& topology,
                                          const Options& options, const Log& log) {
  auto timeline = std::make_unique<Timeline>(ranks, topology, log);
  OpenResult opened;
  if (ranks.rank() == 0) {
    timeline->output_ = std::make_shared<Output>();
    opened = open_timeline(options, ranks.size(), log, timeline->output_->file);
  }
  opened = ranks.broadcast_object(opened);
  if (!opened.error.empty()) throw SettingError(opened.error);
  if (opened.quota == 0) return nullptr;

  if (ranks.rank() == 0) timeline->writer_.emplace("roundel trace");
  timeline->path_ = escape_controls(options.timeline);
  timeline->origin_ = opened.origin;
  timeline->clock_offset_ = measure_clock_offset(ranks, topology).ahead;
  timeline->clocks_synced_ = Clock::now();
  trace::append_rank_name(timeline->events_, ranks.rank(),
                          describe_ranks({ranks.rank()}, topology.hosts).substr(0, 300));
  timeline->quota_left_ = opened.quota - reserved_bytes - timeline->events_.size();
  return timeline;
}

void Timeline::add(std::string_view track, std::string_view name, Clock::time_point begin,
                   Clock::time_point end, std::string_view arguments) {
  const std::lock_guard lock(mutex_);
  if (truncated_) return;
  const std::size_t before = events_.size();
  auto found = tracks_.find(track);
  if (found == tracks_.end()) {
    found = tracks_.emplace(track, static_cast<int>(tracks_.size()) + 1).first;
    trace::append_track_name(events_, {global_.rank(), found->second}, track);
  }
  const Duration from = std::max<Duration>(begin - origin_ - clock_offset_, {});
  const Duration to = end - origin_ - clock_offset_;
  trace::append_span(events_, {global_.rank(), found->second}, name, from, to - from, arguments);
  if (const std::size_t added = events_.size() - before; added <= quota_left_) {
    quota_left_ -= added;
    return;
  }
  events_.resize(before);
  trace::append_instant(events_, global_.rank(), "cut at ROUNDEL_TIMELINE_LIMIT", to);
  truncated_ = true;
}

bool Timeline::collects_after_round(bool last) const {
  const std::uint64_t round = rounds_ + 1;
  const bool due = round < rounds_between_collections ? std::has_single_bit(round)
                                                      : round % rounds_between_collections == 0;
  return !complete_ && (due || last);
}

void Timeline::end_round(bool last) {
  const bool collects = collects_after_round(last);
  ++rounds_;
  if (collects) {
    collect(last);
  } else if (writer_ && !complete_ && Clock::now() - written_ >= own_write_interval) {
    write(take_events());
  }
}

void Timeline::collect(bool last) {
  const Clock::time_point start = Clock::now();
  // The flag is read before the events are taken, so that a rank that reports truncation has sent
  // the event that marks it.
  const int was_truncated = truncated_ ? 1 : 0;
  auto [events, truncated_ranks] = global_.reduce_object(Collected{take_events(), was_truncated});
  CollectReply reply{truncated_ranks == global_.size(),
                     start - clocks_synced_ >= clock_sync_interval};
  if (global_.rank() == 0) {
    write(std::move(events));
    reply.complete |= output_->failed;
    if (truncated_ranks > 0 && !std::exchange(warned_, true)) {
      log_.write(LogLevel::warning,
                 fmt::format("the timeline {} was cut, as it reached its limit. Raise "
                             "ROUNDEL_TIMELINE_LIMIT to record more of the run",
                             path_));
    }
  }
  if (!last) reply = global_.broadcast_object(reply);
  complete_ = last || reply.complete;
  if (complete_) {
    truncated_ = true;
    return;
  }
  if (reply.sync_clocks) {
    const ClockOffset offset = measure_clock_offset(global_, topology_);
    clocks_synced_ = Clock::now();
    const std::lock_guard lock(mutex_);
    // Move the offset only as far as the measurement demands, as a jump makes spans overlap.
    clock_offset_ =
        std::clamp(clock_offset_, offset.ahead - offset.error, offset.ahead + offset.error);
  }
  add("negotiation", "collect the timeline", start, Clock::now());
}

void Timeline::stop() {
  end_round(/*last=*/true);
  const std::lock_guard lock(mutex_);
  std::string().swap(events_);
}

void Timeline::flush_after_failure() noexcept {
  try {
    truncated_ = true;
    std::string events = take_events();
    trace::append_instant(events, global_.rank(), "the context failed", Clock::now() - origin_);
    write(std::move(events));
    if (writer_) writer_->wait_for(failure_flush_timeout);
  } catch (const std::exception&) {
    // The failure that is being handled matters more.
  }
}

void Timeline::close(Duration limit) noexcept {
  if (!writer_) return;
  try {
    writer_->post([output = output_] { output->file.reset(); });
    const bool is_written = writer_->wait_for(limit);
    writer_.reset();
    if (is_written) return;
    log_.write(LogLevel::warning,
               fmt::format("waited {} for the timeline {} to be written, and left it incomplete",
                           describe_duration(limit), path_));
  } catch (const std::exception& error) {
    log_.write(LogLevel::warning,
               fmt::format("the timeline {} is incomplete: {}", path_, error.what()));
  }
}

std::string Timeline::take_events() {
  const std::lock_guard lock(mutex_);
  std::string events = events_;
  events_.clear();  // Copying and clearing keeps the capacity.
  return events;
}

// ROUNDEL_TIMELINE_LIMIT bounds the events that can pile up behind a write that does not return.
void Timeline::write(std::string events) {
  written_ = Clock::now();
  if (!writer_ || events.empty()) return;
  writer_->post([output = output_, log = log_, path = path_, events = std::move(events)]() mutable {
    try {
      if (output->file) output->file->append(std::move(events));
    } catch (const std::system_error& error) {
      output->failed = true;
      log.write(LogLevel::warning,
                fmt::format("the timeline {} ends here, as it cannot be written: {}", path,
                            error.code().message()));
      output->file.reset();
    }
  });
}

}  // namespace roundel
