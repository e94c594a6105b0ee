// One trace of all ranks, on rank 0's clock. Each rank writes its events as text, up to an equal
// share of the limit. Every so many rounds, which all ranks count alike, rank 0 collects them.
// A thread of its own writes the file, so a frozen file system does not hold up the job.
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
#include "base/worker.hpp"
#include "comm/trace/trace_file.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/topology.hpp"

namespace roundel {

class Timeline {
 public:
  /// Collective, and rank 0's options count. Null if there is none to write. A file that cannot be
  /// written is a SettingError on all ranks.
  static std::unique_ptr<Timeline> start(const Communicator& ranks, const Topology& topology,
                                         const Options& options, const Log& log);
  Timeline(const Communicator& ranks, const Topology& topology, const Log& log)
      : ranks_(ranks), topology_(topology), log_(log) {}

  /// Any thread may call these two. `arguments` are the members of a JSON object.
  void add(std::string_view track, std::string_view name, Clock::time_point begin,
           Clock::time_point end, std::string_view arguments = {});
  /// False once this rank has used up its share.
  bool is_recording() const { return !cut_.load(std::memory_order_relaxed); }

  /// For the driver, on every rank after every round.
  void end_round(bool last);
  /// Whether that call will communicate.
  bool collects_after_round(bool last) const;
  /// For the driver, after a failure: writes what needs no other rank.
  void salvage() noexcept;
  /// Closes the file, and warns if it has not been written after `limit`.
  void close(Duration limit) noexcept;

 private:
  /// Shared with the writer's tasks, which may outlive the timeline.
  struct Output {
    std::optional<TraceFile> file;
    std::atomic<bool> failed{false};
  };

  void collect(bool last);
  std::string take_events();
  void write(std::string events);

  const Communicator& ranks_;
  const Topology& topology_;
  const Log& log_;
  std::string path_;
  std::shared_ptr<Output> output_;  ///< On rank 0, like the next.
  std::optional<Worker> writer_;
  std::uint64_t rounds_ = 0;
  Clock::time_point compared_clocks_;
  Clock::time_point written_;
  bool warned_ = false;
  bool complete_ = false;  ///< No rank has more to send.

  std::mutex mutex_;
  Clock::time_point zero_;  ///< By rank 0's clock.
  Duration ahead_{0};
  std::map<std::string, int, std::less<>> tracks_;
  std::string events_;
  std::size_t room_ = 0;
  std::atomic<bool> cut_{false};
};

}  // namespace roundel
