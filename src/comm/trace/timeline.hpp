// The timeline: one trace of all ranks, on rank 0's clock. Each rank buffers its events as text, up
// to an equal quota of the size limit. Every so many rounds, which all ranks count alike, rank 0
// collects them through a tree. A background thread writes the file, so a frozen file system does
// not hold up the job.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"
#include "comm/trace/chrome_trace.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/topology.hpp"

namespace roundel {

class Timeline {
 public:
  /// Collective; only rank 0's options count. Returns null if no timeline is to be written. A file
  /// that cannot be written is a SettingError on all ranks.
  static std::unique_ptr<Timeline> start(const Communicator& ranks, const Topology& topology,
                                         const Options& options, const Log& log);
  Timeline(const Communicator& ranks, const Topology& topology, const Log& log)
      : global_(ranks), topology_(topology), log_(log) {}

  /// Any thread may call these two. `arguments` are the members of a JSON object.
  void add(std::string_view track, std::string_view name, Clock::time_point begin,
           Clock::time_point end, std::string_view arguments = {});
  /// Returns false once this rank has used up its quota.
  bool is_recording() const { return !truncated_.load(std::memory_order_relaxed); }

  /// The driving thread calls this after every round, on every rank.
  void end_round(bool last);
  /// Returns whether that call will communicate.
  bool collects_after_round(bool last) const;
  /// Collective, on the driving thread. Collects the last events, and records no more.
  void stop();
  /// The driving thread calls this after a failure, to write the events that rank 0 already has.
  void flush_after_failure() noexcept;
  /// Closes the file, and warns if it has not been written after `limit`.
  void close(Duration limit) noexcept;

 private:
  /// The writer's tasks share this, and may outlive the timeline.
  struct Output {
    std::optional<trace::TraceFile> file;
    std::atomic<bool> failed{false};
  };

  void collect(bool last);
  std::string take_events();
  void write(std::string events);

  const Communicator& global_;
  const Topology& topology_;
  const Log& log_;
  std::string path_;
  std::shared_ptr<Output> output_;  ///< Only rank 0 has this and the writer.
  std::optional<Worker> writer_;
  std::uint64_t rounds_ = 0;
  Clock::time_point clocks_synced_;
  Clock::time_point written_;
  bool warned_ = false;
  bool complete_ = false;  ///< No rank has more to send.

  std::mutex mutex_;
  Clock::time_point origin_;  ///< The trace's time zero, by rank 0's clock.
  Duration clock_offset_{0};
  std::map<std::string, int, std::less<>> tracks_;
  std::string events_;
  std::size_t quota_left_ = 0;
  std::atomic<bool> truncated_{false};
};

}  // namespace roundel
