#include "roundel/work.hpp"

#include <algorithm>
#include <utility>

#include "comm/engine/engine.hpp"

namespace roundel {

Work::Work(std::shared_ptr<detail::Engine> engine, std::shared_ptr<detail::Operation> operation)
    : engine_(std::move(engine)), operation_(std::move(operation)) {}

Work& Work::operator=(Work&& other) noexcept {
  if (this == &other) return *this;
  settle();
  engine_ = std::move(other.engine_);
  operation_ = std::move(other.operation_);
  waited_ = other.waited_;
  return *this;
}

Work::~Work() { settle(); }

void Work::wait() {
  if (!operation_) return;
  waited_ = true;
  engine_->wait(*operation_);
  engine_->synchronize(*operation_, std::nullopt);
}

void Work::wait(Stream stream) {
  if (!operation_) return;
  waited_ = true;
  engine_->wait(*operation_);
  engine_->synchronize(*operation_, stream);
}

bool Work::done() { return !operation_ || engine_->poll(*operation_); }

bool Work::wait_for(std::chrono::milliseconds limit, bool until_queued) {
  if (!operation_) return true;
  const Clock::time_point deadline =
      Clock::now() + std::clamp(limit, std::chrono::milliseconds(0), no_limit);
  return until_queued ? engine_->wait_until(*operation_, deadline)
                      : engine_->wait_for_end(*operation_, deadline);
}

void Work::on_done(std::function<void(std::exception_ptr)> callback) {
  if (!callback) throw UsageError("on_done() was given no callback");
  if (!operation_) return callback(nullptr);
  engine_->on_done({operation_, std::move(callback)});
}

int Work::source() const {
  if (!operation_ || operation_->request.signature.kind != protocol::Kind::recv) {
    throw UsageError("only a recv has a source");
  }
  if (!operation_->done) throw UsageError("this recv has not ended, so it has no source yet");
  if (operation_->error) std::rethrow_exception(operation_->error);
  return operation_->peer;
}

void Work::settle() noexcept {
  if (!operation_ || waited_ || engine_->is_in_forked_child()) return;
  const bool unwinding = std::uncaught_exceptions() > operation_->uncaught_exceptions;
  // The exception may be one that all ranks share and will recover from, such as a mismatch in a
  // sibling operation, so this one gets a moment to end by itself.
  if (unwinding && !engine_->wait_passively(*operation_, std::chrono::seconds(2))) {
    return engine_->abort("an exception was thrown while " + describe(operation_->request) +
                          " was in flight");
  }
  try {
    waited_ = true;
    engine_->wait(*operation_, detail::Engine::Isolation::always);
    engine_->synchronize(*operation_, std::nullopt, detail::Engine::Isolation::always);
  } catch (const std::exception& error) {
    if (unwinding) return;
    engine_->group().log().write(
        LogLevel::error,
        std::string("an operation that nobody waited for failed: ") + error.what());
  }
}

}  // namespace roundel
