// A thread that notices when another has stopped. It calls neither MPI nor CUDA and shares no lock
// with the thread that it watches, so it works wherever that one is stuck.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/clock.hpp"
#include "roundel/options.hpp"

namespace roundel {

class Watchdog {
 public:
  /// The time without a pulse, as it was one tick ago and is now, to within a tick. Time is counted
  /// in ticks, so none passes while the process is suspended.
  struct Silence {
    Duration before;
    Duration now;
    bool has_just_reached(Duration limit) const { return before < limit && limit <= now; }
  };

  /// Calls `on_silence`, on its own thread, after each tick in which there was no pulse. The ticks
  /// are short enough for the options' limits.
  Watchdog(const Options& options, std::function<void(Silence)> on_silence);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { stop(); }

  Duration tick() const { return tick_; }
  /// Any thread; it costs one store.
  void pulse() { pulsed_.store(true, std::memory_order_relaxed); }
  /// Returns once `on_silence` has run for the last time.
  void stop() noexcept;

 private:
  void run();

  const Duration tick_;
  const std::function<void(Silence)> on_silence_;
  std::atomic<bool> pulsed_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace roundel
