#include "roundel/work.hpp"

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

void Work::settle() noexcept {
  if (!operation_ || waited_) return;
  const bool unwinding = std::uncaught_exceptions() > operation_->uncaught_exceptions;
  // The exception may be one that all ranks share and will recover from, such as a mismatch in a
  // sibling operation, so this one gets a moment to end by itself.
  if (unwinding && !engine_->wait_for(*operation_, std::chrono::seconds(2))) {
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
