#include "base/thread.hpp"

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <vector>

namespace roundel {
namespace {

std::atomic<unsigned> fork_generation{0};

}  // namespace

ForkDetector::ForkDetector() : generation_(fork_generation) {
  static std::once_flag registered;
  std::call_once(registered, [] { pthread_atfork(nullptr, nullptr, [] { ++fork_generation; }); });
}

bool ForkDetector::is_in_child() const {
  return fork_generation.load(std::memory_order_relaxed) != generation_;
}

struct Worker::Queue {
  template <class Done>
  void spin_until(Done done) const {
    const Clock::time_point limit = Clock::now() + spin_time.load(std::memory_order_relaxed);
    while (!done() && Clock::now() < limit) std::this_thread::yield();
  }

  void serve() {
    for (std::vector<Task> taken;; taken.clear()) {
      spin_until([&] { return posted != finished; });
      {
        std::unique_lock lock(mutex);
        wake_thread.wait(lock, [&] { return !tasks.empty() || stopping; });
        if (tasks.empty()) return;
        taken.swap(tasks);
      }
      for (Task& task : taken) run(std::move(task));
    }
  }

  void run(Task task) {
    std::exception_ptr thrown;
    try {
      task();
    } catch (...) {
      thrown = std::current_exception();
    }
    task = nullptr;  // Releasing its captures may be slow, so that counts as part of the task.
    {
      const std::lock_guard lock(mutex);
      if (thrown) error = std::exchange(thrown, nullptr);
      ++finished;
    }
    wake_waiters.notify_all();
  }

  std::mutex mutex;
  std::condition_variable wake_thread;
  std::condition_variable wake_waiters;
  std::vector<Task> tasks;
  std::exception_ptr error;
  bool stopping = false;
  /// The two counters change under the mutex, but spinning threads read them without it.
  std::atomic<std::uint64_t> posted{0};
  std::atomic<std::uint64_t> finished{0};
  std::atomic<Duration> spin_time{Duration{0}};
};

Worker::Worker(const char* name)
    : queue_(std::make_shared<Queue>()),
      thread_(start_thread_without_signals(name, [queue = queue_] { queue->serve(); })) {}

Worker::~Worker() {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->stopping = true;
  }
  queue_->wake_thread.notify_one();
  is_busy() ? thread_.detach() : thread_.join();
}

void Worker::post(Task task) {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->tasks.push_back(std::move(task));
    ++queue_->posted;
  }
  queue_->wake_thread.notify_one();
}

bool Worker::wait(const std::function<bool()>& give_up) {
  Queue& queue = *queue_;
  const auto done = [&queue, goal = queue.posted.load()] { return queue.finished >= goal; };
  queue.spin_until(done);
  std::unique_lock lock(queue.mutex);
  while (!queue.wake_waiters.wait_for(lock, std::chrono::milliseconds(100), done)) {
    if (give_up()) return false;
  }
  if (queue.error) std::rethrow_exception(std::exchange(queue.error, nullptr));
  return true;
}

bool Worker::wait_for(Duration limit) {
  AwakeClock clock;
  return wait([&] { return clock.elapsed() >= limit; });
}

bool Worker::is_busy() const { return queue_->posted != queue_->finished; }

void Worker::set_spin_time(Duration spin_time) { queue_->spin_time = spin_time; }

}  // namespace roundel
