// The Engine's waits for the GPU, and the probes that tell whether what it computed can be trusted.
#include <fmt/core.h>

#include "base/text.hpp"
#include "comm/engine/engine.hpp"
#include "comm/health/timeouts.hpp"
#include "comm/transport/control_channel.hpp"

namespace roundel::detail {
namespace {

/// This exceeds the 10 s that NCCL gets to abort plus the 5 s that the stream gets to drain.
constexpr Duration gpu_abort_timeout = std::chrono::seconds(16);

}  // namespace

void Engine::await(Event& event, Isolation isolation) {
  poll_for([&] {
    group_.watchdog().throw_if_stuck();
    return failing_ || event.query();
  });
  throw_if_failed(isolation);
  trim_gpu_cache();
}

void Engine::synchronize(const Operation& operation, std::optional<Stream> stream,
                         Isolation isolation) {
  if (operation.error) std::rethrow_exception(operation.error);
  if (!operation.finished) return;
  group_.select_gpu();
  stream ? operation.finished->wait(*stream) : await(*operation.finished, isolation);
}

void Engine::check() {
  throw_if_forked();
  group_.watchdog().throw_if_stuck();
  group_.select_gpu();
  check_for_failures(Isolation::unless_handled);
  throw_if_failed(Isolation::unless_handled);
}

// An event alone proves nothing: NCCL's kernels also end, with wrong results, when they fail here
// or a peer aborts them.
void Engine::throw_if_failed(Isolation isolation) {
  Lock lock(mutex_);
  if (!stopped_ && !failing_) {
    if (isolates(isolation) && !prober_) prober_.emplace("roundel probe");
    ++probes_;
    lock.unlock();
    if (isolates(isolation)) {
      // The driver may be going on without MPI, so the watchdog would not notice this call.
      const Duration limit = call_timeout(group_.options());
      prober_->post([this] { probe(); });
      if (!prober_->wait_for(limit)) {
        group_.monitor().request_failure(std::make_exception_ptr(CommunicationError(
            fmt::format("a call to MPI or NCCL has been stuck for {} ({})",
                        describe_duration(limit), call_timeout_name(group_.options())))));
        probe_found_failure_ = true;
      }
    } else {
      probe();
    }
    if (!probe_found_failure_ && !failing_) return;
    lock.lock();
  }
  has_new_input_ = true;
  drive_until(lock, isolation, [&] { return stopped_; });
  if (!failure_) return;
  failure_was_seen_ = true;
  std::rethrow_exception(failure_);
}

void Engine::probe() noexcept {
  try {
    group_.select_gpu();
    if (group_.gpu_collectives() != nullptr) group_.gpu_collectives()->check_async_error();
    if (has_abort_notice(group_.ranks())) probe_found_failure_ = true;
  } catch (const std::exception&) {
    group_.monitor().request_failure(std::current_exception());
    probe_found_failure_ = true;
  }
  const Lock lock(mutex_);
  --probes_;
  if (stopped_) wake_callers_.notify_all();
}

bool Engine::probes_have_ended() {
  Lock lock(mutex_);
  return wake_callers_.wait_for(lock, call_timeout(group_.options()), [&] { return probes_ == 0; });
}

void Engine::await_local(Event& event) {
  poll_for([&] { return event.query(); });
}

void Engine::poll_for(const std::function<bool()>& done) {
  class GpuWaitPolicy final : public WaitPolicy {
   public:
    explicit GpuWaitPolicy(Engine& engine) : engine_(engine) {}
    Duration spin_time() const override {
      return std::chrono::microseconds(engine_.group_.topology().core_share >= 1 ? 1000 : 0);
    }
    void check(Duration, const std::vector<int>&) override {
      engine_.check_for_failures(Isolation::always);
    }

   private:
    Engine& engine_;
  } policy(*this);

  group_.select_gpu();
  poll_until(policy, [&] {
    if (done()) return true;
    std::this_thread::yield();  // NCCL's proxy thread may need this core.
    return false;
  });
}

// The watchdog is disarmed by now, so the abort runs on a thread that can be abandoned.
bool Engine::abort_gpu() noexcept {
  try {
    const auto drained = std::make_shared<bool>(false);
    gpu_aborter_.emplace("roundel abort").post([this, drained] {
      try {
        group_.select_gpu();
      } catch (const Error&) {
        // NCCL must be aborted even if the GPU has failed.
      }
      *drained = group_.gpu_collectives()->abort();
    });
    return gpu_aborter_->wait_for(gpu_abort_timeout) && *drained;
  } catch (const std::exception&) {
    return false;
  }
}

void Engine::trim_gpu_cache() {
  Lock lock(mutex_);
  // A GPU that looks idle may be about to get one of this context's collectives.
  if (group_.gpu() == nullptr || driving_ || has_work_ || has_new_input_ || stopped_) return;
  lock.unlock();
  group_.gpu()->trim_cache();
}

}  // namespace roundel::detail
