// A thread for calls that may never return, such as one into MPI or to a frozen file system.
// Such a call cannot be interrupted, but whoever waits for it on another thread can give up.
#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "base/clock.hpp"

namespace roundel {

/// Runs tasks in the order given. Any thread may call any method. A task can outlive the wait for
/// it, so it must not refer to its caller's stack.
class Worker {
 public:
  using Task = std::function<void()>;

  /// `name` has at most 15 characters.
  explicit Worker(const char* name);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  /// Does not wait for a busy thread, which then ends by itself after its last task.
  ~Worker();

  void post(Task task);
  /// Waits for the tasks posted so far, and rethrows the exception of one that threw. Returns false
  /// if `give_up`, which is asked ten times a second, says so first.
  bool wait(const std::function<bool()>& give_up);
  bool wait_for(Duration limit);

  bool is_busy() const;
  bool is_current_thread() const { return std::this_thread::get_id() == thread_.get_id(); }
  /// Both sides yield for this long before they sleep, which makes short tasks much cheaper.
  void set_spin_time(Duration spin_time);

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace roundel
