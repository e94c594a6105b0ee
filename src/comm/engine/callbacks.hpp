// The callbacks that wait for operations to end. They run in order on a thread of their own, so a
// slow one stops no heartbeat, and one may submit an operation and wait for it. If MPI allows no
// threads, callers run them instead. The engine's lock guards all but run() and flush().
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/thread.hpp"
#include "comm/engine/operation.hpp"
#include "comm/engine/process_group.hpp"

namespace roundel::detail {

class Callbacks {
 public:
  struct Entry {
    OperationPointer operation;
    std::function<void(std::exception_ptr)> callback;
  };

  explicit Callbacks(const ProcessGroup& group) : group_(group) {}

  void add(Entry entry) {
    if (group_.allows_threads() && !worker_) worker_.emplace("roundel done");
    waiting_.push_back(std::move(entry));
  }
  const std::vector<Entry>& waiting() const { return waiting_; }

  /// Hands the callbacks of operations that have ended to the thread, if there is one.
  void dispatch() {
    if (waiting_.empty() || !worker_) return;
    for (Entry& entry : take_due()) {
      // A callback may destroy the engine, so the task has its own copy of the log.
      worker_->post([entry = std::move(entry), log = group_.log()] { run(entry, log); });
    }
  }

  std::vector<Entry> take_due() {
    std::vector<Entry> due;
    std::vector<Entry> rest;
    for (Entry& entry : waiting_) (entry.operation->done ? due : rest).push_back(std::move(entry));
    waiting_ = std::move(rest);
    return due;
  }

  /// Nobody could catch an exception from a callback, so it is only logged.
  static void run(const Entry& entry, const Log& log) {
    try {
      entry.callback(entry.operation->error);
    } catch (const std::exception& error) {
      log.write(LogLevel::error, std::string("an on_done callback threw: ") + error.what());
    }
  }

  /// Waits for the callbacks that were dispatched. Call it once all operations have ended.
  void flush(Duration limit) {
    if (!worker_ || worker_->is_current_thread() || worker_->wait_for(limit)) return;
    group_.log().write(LogLevel::warning,
                       "the context has ended while an on_done callback is still running");
  }

 private:
  const ProcessGroup& group_;
  std::vector<Entry> waiting_;
  std::optional<Worker> worker_;
};

}  // namespace roundel::detail
