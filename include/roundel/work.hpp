// Work and Future are the handles of asynchronous operations, like PyTorch's Work.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <utility>

#include "roundel/errors.hpp"
#include "roundel/export.hpp"
#include "roundel/tensor.hpp"

namespace roundel {

namespace detail {
class Engine;
struct Operation;
}  // namespace detail

/// The operation's memory belongs to the library until wait() returns or done() is true.
/// One thread at a time may use a handle.
class ROUNDEL_API Work {
 public:
  /// Makes a handle with nothing to wait for.
  Work() = default;
  Work(std::shared_ptr<detail::Engine> engine, std::shared_ptr<detail::Operation> operation);
  Work(Work&& other) noexcept = default;
  Work& operator=(Work&& other) noexcept;
  /// Waits for an operation that nobody has waited for, since its memory may be about to go. If an
  /// exception is unwinding the stack and the operation does not end soon, it fails the context
  /// instead, so that no rank waits for this one.
  ~Work();

  /// Blocks until the operation ends, on the GPU too, and throws its error if it has one.
  void wait();
  /// For device tensors: blocks only until the operation is queued on the GPU, and makes later
  /// work on `stream` wait for it. A failure after that is thrown by the context's next call.
  void wait(Stream stream);
  /// Whether wait() would return or throw at once. In a context without a coordinator thread it
  /// takes part in a round of negotiation, and so blocks until every other rank waits or polls too.
  bool done();
  /// Like wait(), but returns false after about `limit`, and leaves the operation's error for a
  /// later wait() to throw. With `until_queued`, a device operation need only be queued, as
  /// wait(stream) requires. Without a coordinator thread it may overrun as done() does.
  bool wait_for(std::chrono::milliseconds limit, bool until_queued = false);
  /// Has `callback` called once, with the error or null, when the operation has ended or is queued
  /// on the GPU. If it has already, this thread calls it at once. Otherwise a thread of the context
  /// does, perhaps after wait() has returned. That thread runs one callback at a time, so one may
  /// wait for an operation but not for another callback.
  void on_done(std::function<void(std::exception_ptr)> callback);
  /// The rank that a recv has received from. Call it after the recv has ended.
  int source() const;

 private:
  void settle() noexcept;

  std::shared_ptr<detail::Engine> engine_;
  std::shared_ptr<detail::Operation> operation_;
  bool waited_ = false;
};

/// The handle of an operation that has a result.
template <class Result>
class Future : public Work {
 public:
  Future() = default;
  Future(Work work, std::shared_ptr<Result> result)
      : Work(std::move(work)), result_(std::move(result)) {}

  Result get() {
    wait();
    return result();
  }
  Result get(Stream stream) {
    wait(stream);
    return result();
  }

 private:
  const Result& result() const {
    if (!result_) throw UsageError("this Future belongs to no operation");
    return *result_;
  }

  std::shared_ptr<Result> result_;
};

}  // namespace roundel
