#include "comm/health/watchdog.hpp"

#include <algorithm>
#include <utility>

#include "base/thread.hpp"

namespace roundel {

Watchdog::Watchdog(const Options& options, std::function<void(Silence)> on_silence)
    : tick_(std::clamp<Duration>(
          std::min({options.stall_warning, options.timeout, options.dead_after}) / 4,
          std::chrono::milliseconds(10), std::chrono::seconds(1))),
      on_silence_(std::move(on_silence)),
      thread_(start_thread_without_signals("roundel watch", [this] { run(); })) {}

void Watchdog::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Watchdog::run() {
  Duration silent_for{0};
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, tick_, [&] { return stopping_; })) {
    if (pulsed_.exchange(false, std::memory_order_relaxed)) {
      silent_for = {};
      continue;
    }
    silent_for += tick_;
    on_silence_({silent_for - tick_, silent_for});
  }
}

}  // namespace roundel
