#include "train/launch/file_deadline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "data/formats/printable.hpp"
#include "train/launch/console.hpp"
#include "train/launch/job_end.hpp"

namespace roundel::train {
namespace {

double a_little_under(std::chrono::duration<double> limit) {
  return limit.count() - std::min(limit.count() / 3, 5.0);
}

}  // namespace

FileWaitLimits::FileWaitLimits(const Options& options)
    : warning(std::max(a_little_under(options.stall_warning), 10.0)),
      timeout(a_little_under(options.timeout)) {}

struct FileDeadline::Watchdog {
  /// It is never destroyed, since a stalled thread may still hold a deadline at exit.
  static Watchdog& instance() {
    static auto* const watchdog = new Watchdog;
    return *watchdog;
  }

  // Time is counted in ticks, so none passes while the process is suspended.
  void run(const Context& context) {
    const FileWaitLimits limits(context.options());
    const std::chrono::duration<double> tick(std::clamp(limits.timeout / 20, 0.01, 1.0));
    std::unique_lock lock(mutex);
    while (!wake.wait_for(lock, tick, [&] { return stopping; })) {
      for (FileDeadline* deadline : deadlines) {
        const double before = std::exchange(deadline->waited_, deadline->waited_ + tick.count());
        const auto wait = [&] { return describe_wait(deadline->waited_, deadline->purpose_); };
        if (deadline->waited_ >= limits.timeout) {
          end_job("gave up (ROUNDEL_TIMEOUT): " + data::printable(wait()));
        }
        if (before < limits.warning && limits.warning <= deadline->waited_) warn(context, wait());
      }
    }
  }

  std::mutex mutex;
  std::condition_variable wake;
  std::vector<FileDeadline*> deadlines;  ///< Oldest first.
  bool stopping = false;
  std::thread thread;
};

FileDeadline::FileDeadline(std::string purpose) : purpose_(std::move(purpose)) {
  Watchdog& watchdog = Watchdog::instance();
  const std::lock_guard lock(watchdog.mutex);
  watchdog.deadlines.push_back(this);
}

FileDeadline::~FileDeadline() {
  Watchdog& watchdog = Watchdog::instance();
  const std::lock_guard lock(watchdog.mutex);
  std::erase(watchdog.deadlines, this);
}

void FileDeadline::start_watching(const Context& context) {
  Watchdog::instance().thread = std::thread([&context] { Watchdog::instance().run(context); });
}

void FileDeadline::stop_watching() {
  Watchdog& watchdog = Watchdog::instance();
  {
    const std::lock_guard lock(watchdog.mutex);
    watchdog.stopping = true;
  }
  watchdog.wake.notify_one();
  if (watchdog.thread.joinable()) watchdog.thread.join();
}

std::string describe_wait(double seconds, const std::string& purpose) {
  return seconds < 120 ? fmt::format("waited {:.0f} s {}", seconds, purpose)
                       : fmt::format("waited {:.0f} min {}", seconds / 60, purpose);
}

}  // namespace roundel::train
