#include "comm/trace/timeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <system_error>
#include <utility>

#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/trace/clock_offset.hpp"
#include "comm/trace/trace_events.hpp"

namespace roundel {
namespace {

/// Collections come sooner at first, so that an early failure leaves something of every rank.
constexpr std::uint64_t rounds_between_collections = 256;
/// A launcher may kill rank 0 before it hears of a failure.
constexpr Duration between_own_writes = std::chrono::milliseconds(200);
/// The report of a failure waits this long for the file, well within `shortest_stuck_time`.
constexpr Duration longest_salvage = std::chrono::milliseconds(500);
/// Clocks drift apart by some tens of microseconds a second.
constexpr Duration between_clock_comparisons = std::chrono::seconds(5);
constexpr std::size_t least_timeline_share = 4096;
/// Of each share, for the file's frame and the mark of a cut.
constexpr std::size_t kept_in_reserve = 512;
/// MPI gathers less than 2 GiB at once.
constexpr std::size_t largest_timeline = std::size_t{2000} << 20;

struct TimelineOpening {
  std::string error;
  std::size_t share = 0;  ///< 0 if nothing is to be recorded.
  Clock::time_point zero;

  auto fields() { return std::tie(error, share, zero); }
};

struct TimelineOrders {
  bool complete = false;
  bool compare_clocks = false;
};

TimelineOpening open_timeline(const Options& options, std::size_t ranks, const Log& log,
                              std::optional<TraceFile>& file) {
  if (options.timeline.empty()) return {};
  const std::size_t share = options.timeline_limit / ranks;
  if (share < least_timeline_share || options.timeline_limit > largest_timeline) {
    return {
        fmt::format("ROUNDEL_TIMELINE_LIMIT is {}, but for this job must be from {} to {}",
                    describe_bytes(options.timeline_limit),
                    describe_bytes(least_timeline_share * ranks), describe_bytes(largest_timeline)),
        0,
        {}};
  }
  try {
    file.emplace(options.timeline);
    return {{}, share, Clock::now()};
  } catch (const std::system_error& error) {
    if (error.code().value() != EWOULDBLOCK) {
      return {
          fmt::format("cannot write the timeline to {}: {}. Name a regular file in a folder that "
                      "rank 0 can write to.",
                      escape_controls(options.timeline), error.code().message()),
          0,
          {}};
    }
    // The variable reaches every context of a program.
    log.write(LogLevel::warning,
              fmt::format("another context is writing the timeline {}, so this one records none",
                          escape_controls(options.timeline)));
    return {};
  }
}

}  // namespace

std::unique_ptr<Timeline> Timeline::start(const Communicator& ranks, const Topology& topology,
                                          const Options& options, const Log& log) {
  auto timeline = std::make_unique<Timeline>(ranks, topology, log);
  TimelineOpening opening;
  if (ranks.rank() == 0) {
    timeline->output_ = std::make_shared<Output>();
    opening = open_timeline(options, ranks.size(), log, timeline->output_->file);
  }
  opening = wire::decode<TimelineOpening>(ranks.broadcast(wire::encode(opening)));
  if (!opening.error.empty()) throw SettingError(opening.error);
  if (opening.share == 0) return nullptr;

  if (ranks.rank() == 0) timeline->writer_.emplace("roundel trace");
  timeline->path_ = escape_controls(options.timeline);
  timeline->zero_ = opening.zero;
  timeline->ahead_ = measure_clock_offset(ranks, topology).ahead;
  timeline->compared_clocks_ = Clock::now();
  trace::append_rank_name(timeline->events_, ranks.rank(),
                          describe_ranks({ranks.rank()}, topology.hosts).substr(0, 300));
  timeline->room_ = opening.share - kept_in_reserve - timeline->events_.size();
  return timeline;
}

void Timeline::add(std::string_view track, std::string_view name, Clock::time_point begin,
                   Clock::time_point end, std::string_view arguments) {
  const std::lock_guard lock(mutex_);
  if (cut_) return;
  const std::size_t before = events_.size();
  auto found = tracks_.find(track);
  if (found == tracks_.end()) {
    found = tracks_.emplace(track, static_cast<int>(tracks_.size()) + 1).first;
    trace::append_track_name(events_, {ranks_.rank(), found->second}, track);
  }
  const Duration from = std::max<Duration>(begin - zero_ - ahead_, {});
  const Duration to = end - zero_ - ahead_;
  trace::append_span(events_, {ranks_.rank(), found->second}, name, from, to - from, arguments);
  if (const std::size_t added = events_.size() - before; added <= room_) {
    room_ -= added;
    return;
  }
  events_.resize(before);
  trace::append_mark(events_, ranks_.rank(), "cut at ROUNDEL_TIMELINE_LIMIT", to);
  cut_ = true;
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
  } else if (writer_ && !complete_ && Clock::now() - written_ >= between_own_writes) {
    write(take_events());
  }
}

void Timeline::collect(bool last) {
  const Clock::time_point start = Clock::now();
  // Read before the events are taken, so that those of a rank that says so end with its mark.
  const char was_cut = cut_ ? 1 : 0;
  std::string events;
  int cut_ranks = 0;
  for (const std::string& part : ranks_.gather(take_events() + was_cut)) {
    cut_ranks += part.back();
    events.append(part, 0, part.size() - 1);
  }
  TimelineOrders orders{cut_ranks == ranks_.size(),
                        start - compared_clocks_ >= between_clock_comparisons};
  if (ranks_.rank() == 0) {
    write(std::move(events));
    orders.complete |= output_->failed;
    if (cut_ranks > 0 && !std::exchange(warned_, true)) {
      log_.write(LogLevel::warning,
                 fmt::format("the timeline {} was cut, as it reached its limit. Raise "
                             "ROUNDEL_TIMELINE_LIMIT to record more of the run",
                             path_));
    }
  }
  if (!last) orders = wire::decode<TimelineOrders>(ranks_.broadcast(wire::encode(orders)));
  complete_ = last || orders.complete;
  if (complete_) {
    cut_ = true;
    return;
  }
  if (orders.compare_clocks) {
    const ClockOffset offset = measure_clock_offset(ranks_, topology_);
    compared_clocks_ = Clock::now();
    const std::lock_guard lock(mutex_);
    // No further than the measurement demands, as a jump makes neighbouring spans overlap.
    ahead_ = std::clamp(ahead_, offset.ahead - offset.error, offset.ahead + offset.error);
  }
  add("negotiation", "collect the timeline", start, Clock::now());
}

void Timeline::salvage() noexcept {
  try {
    cut_ = true;
    std::string events = take_events();
    trace::append_mark(events, ranks_.rank(), "the context failed", Clock::now() - zero_);
    write(std::move(events));
    if (writer_) writer_->wait_for(longest_salvage);
  } catch (const std::exception&) {
    // The failure that is being handled matters more.
  }
}

void Timeline::close(Duration limit) noexcept {
  if (!writer_) return;
  try {
    writer_->post([output = output_] { output->file.reset(); });
    if (writer_->wait_for(limit)) return;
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
  events_.clear();  // Keeps its capacity.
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
