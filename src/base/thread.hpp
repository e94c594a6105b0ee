// Background threads that leave the host program's signals to it.
#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "base/clock.hpp"

namespace roundel {

/// Starts a thread that blocks all signals but faults. `name` has at most 15 characters.
template <class Body>
std::thread start_thread_without_signals(const char* name, Body body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> guard(&before, restore);
  std::thread thread(std::move(body));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

/// Tells an object that it is a copy in a forked child, which has none of its threads and may find
/// its locks held. Unlike getpid(), asking makes no system call.
class ForkDetector {
 public:
  ForkDetector();
  bool is_in_child() const;

 private:
  unsigned generation_;
};

/// A thread for calls that may never return, such as one into MPI or to a frozen file system. Such
/// a call cannot be interrupted, but another thread that waits for it can give up.
///
/// Tasks run in the order in which they were posted, and any thread may call any method. A task can
/// outlive the wait for it, so it must not refer to its caller's stack.
class Worker {
 public:
  using Task = std::function<void()>;

  /// `name` has at most 15 characters.
  explicit Worker(const char* name);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  /// Detaches a busy thread, which ends by itself after its last task.
  ~Worker();

  void post(Task task);
  /// Waits for the tasks posted so far, and rethrows the exception of one that threw. Returns false
  /// if `give_up`, which is asked ten times a second, says so first.
  bool wait(const std::function<bool()>& give_up);
  bool wait_for(Duration limit);

  bool is_busy() const;
  bool is_current_thread() const { return std::this_thread::get_id() == thread_.get_id(); }
  /// Makes the worker and its waiters yield this long before they sleep, to speed up short tasks.
  void set_spin_time(Duration spin_time);

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace roundel
