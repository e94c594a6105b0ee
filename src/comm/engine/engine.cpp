#include "comm/engine/engine.hpp"

#include <fmt/core.h>

#include <functional>
#include <utility>

#include "base/text.hpp"
#include "base/thread.hpp"
#include "comm/health/turns.hpp"
#include "comm/transport/alarm.hpp"

namespace roundel::detail {
namespace {

constexpr Duration long_rest = std::chrono::hours(1);
constexpr const char* gpu_is_still_working =
    "work on the GPU could not be stopped, and may still write to tensors. End the process.";
/// This is above the 10 s that NCCL gets to abort and the 5 s that the stream gets to run dry.
constexpr Duration longest_gpu_abort = std::chrono::seconds(16);
/// How often a blocked caller asks the watchdog about the driver.
constexpr Duration between_looks_at_driver = std::chrono::milliseconds(200);

}  // namespace

std::shared_ptr<Engine> Engine::start(std::optional<MPI_Comm> comm, Settings settings) {
  std::shared_ptr<Engine> engine(new Engine(comm, std::move(settings)), destroy);
  engine->connect();
  return engine;
}

void Engine::destroy(Engine* engine) noexcept {
  if (engine->coordinator_) engine->abort("its context was destroyed without being closed");
  if (engine->may_be_freed_) delete engine;
}

void Engine::connect() {
  try {
    job_.start();
  } catch (const SettingError&) {
    may_be_freed_ = job_.end(Job::Ending::closed);
    throw;
  } catch (...) {
    const bool is_stuck = job_.watchdog().is_lost();
    may_be_freed_ = job_.end(is_stuck ? Job::Ending::stuck : Job::Ending::failed);
    throw;
  }
  coordinator_.emplace(job_,
                       [this](auto operations, const auto& gained) { finish(operations, gained); });
  next_round_ = Clock::now() + job_.heartbeat().value_or(long_rest);
  job_.mpi().before_finalize([this] { close_quietly(); });
  if (job_.allows_threads()) {
    thread_ = start_thread_without_signals("roundel", [this] { run_in_background(); });
  }
}

Statistics Engine::statistics() const {
  const Lock lock(mutex_);
  return statistics_;
}

void Engine::submit(const OperationPointer& operation, Start start) {
  const protocol::Request& request = operation->request;
  job_.watchdog().throw_if_stuck();
  if (request.signature.memory == Memory::device) trim_gpu_cache();
  Lock lock(mutex_);
  if (failure_) {
    failure_was_seen_ = true;
    std::rethrow_exception(failure_);
  }
  if (closing_) {
    throw UsageError(describe(request.name, request.signature.kind) + ": the context is closed");
  }
  if (joining_) {
    throw UsageError(describe(request.name, request.signature.kind) +
                     ": this rank has joined, and can submit nothing until join() returns");
  }
  if (!request.name.empty() && !names_in_flight_.insert(request.name).second) {
    throw UsageError(describe(request.name, request.signature.kind) +
                     ": an operation of this name is in flight already. Wait for it first, or give "
                     "each operation its own name.");
  }
  joining_ = request.signature.kind == protocol::Kind::join;
  operation->error = nullptr;
  operation->finished = nullptr;
  operation->done = false;
  inbox_.push_back(operation);
  has_news_ = true;
  if (driving_) return;  // The driver looks for news when it is done.
  const bool callers_are_resting = blocked_callers_ > 0;
  lock.unlock();
  if (callers_are_resting) {
    wake_callers_.notify_all();
  } else if (start == Start::now) {
    wake_thread_.notify_one();
  }
}

void Engine::wait(Operation& operation, Isolation isolation) {
  if (operation.done) return;
  Lock lock(mutex_);
  drive_until(lock, isolation, [&] { return operation.done || left_behind_; });
  fail_if_left_behind(operation);
}

bool Engine::wait_for(const Operation& operation, Duration limit) {
  Lock lock(mutex_);
  if (!job_.allows_threads()) return operation.done;
  wake_thread_.notify_one();
  return wake_callers_.wait_for(lock, limit, [&] { return operation.done.load(); });
}

bool Engine::poll(Operation& operation) {
  if (!operation.done && !job_.allows_threads()) {
    Lock lock(mutex_);
    if (!driving_ && !stopped_ && round_is_due()) drive(lock, /*isolating=*/false);
  }
  if (!operation.done && job_.watchdog().is_lost()) {
    const Lock lock(mutex_);
    if (driving_) leave_driver_behind();
    fail_if_left_behind(operation);
  }
  if (!operation.done) return false;
  if (!operation.finished) return true;
  job_.select_gpu();
  if (!job_.heartbeat()) supervise(Isolation::unless_handled);
  if (!failing_) return operation.finished->reached();
  const Lock lock(mutex_);
  return stopped_;
}

void Engine::await(Event& event, Isolation isolation) {
  poll_for([&] {
    job_.watchdog().throw_if_stuck();
    return failing_ || event.reached();
  });
  throw_if_failed(isolation);
  trim_gpu_cache();
}

void Engine::check() {
  job_.watchdog().throw_if_stuck();
  job_.select_gpu();
  supervise(Isolation::unless_handled);
  throw_if_failed(Isolation::unless_handled);
}

// NCCL's kernels also end, with wrong results, when they fail here or a peer aborts them.
void Engine::throw_if_failed(Isolation isolation) {
  Lock lock(mutex_);
  if (!stopped_ && !failing_) {
    if (isolates(isolation) && !prober_) prober_.emplace("roundel probe");
    ++probes_;
    lock.unlock();
    if (isolates(isolation)) {
      // The driver may be going on without MPI, so the watchdog would not notice this call.
      const Duration limit = longest_call(job_.options());
      prober_->post([this] { probe(); });
      if (!prober_->wait_for(limit)) {
        job_.watch().request_failure(std::make_exception_ptr(CommunicationError(
            fmt::format("a call to MPI or NCCL has been stuck for {} ({})",
                        describe_duration(limit), longest_call_name(job_.options())))));
        probe_found_fault_ = true;
      }
    } else {
      probe();
    }
    if (!probe_found_fault_ && !failing_) return;
    lock.lock();
  }
  has_news_ = true;
  drive_until(lock, isolation, [&] { return stopped_; });
  if (!failure_) return;
  failure_was_seen_ = true;
  std::rethrow_exception(failure_);
}

void Engine::probe() noexcept {
  try {
    job_.select_gpu();
    if (job_.gpu_collectives() != nullptr) job_.gpu_collectives()->check_group();
    if (alarm_is_waiting(job_.ranks())) probe_found_fault_ = true;
  } catch (const std::exception&) {
    job_.watch().request_failure(std::current_exception());
    probe_found_fault_ = true;
  }
  const Lock lock(mutex_);
  --probes_;
  if (stopped_) wake_callers_.notify_all();
}

void Engine::await_local(Event& event) {
  poll_for([&] { return event.reached(); });
}

void Engine::poll_for(const std::function<bool()>& done) {
  class Supervision final : public Supervisor {
   public:
    explicit Supervision(Engine& engine) : engine_(engine) {}
    Duration spin_time() const override {
      return std::chrono::microseconds(engine_.job_.topology().core_share >= 1 ? 1000 : 0);
    }
    void check(Duration, const std::vector<int>&) override { engine_.supervise(Isolation::always); }

   private:
    Engine& engine_;
  } supervision(*this);

  job_.select_gpu();
  poll_until(supervision, [&] {
    if (done()) return true;
    std::this_thread::yield();  // NCCL's proxy thread may need this core.
    return false;
  });
}

void Engine::close() {
  Lock lock(mutex_);
  closing_ = has_news_ = true;
  drive_until(lock, Isolation::always, [&] { return stopped_; });
  const std::exception_ptr failure = std::exchange(failure_was_seen_, true) ? nullptr : failure_;
  lock.unlock();
  shut_down();
  if (failure) std::rethrow_exception(failure);
}

void Engine::close_quietly() noexcept {
  try {
    close();
  } catch (const std::exception& error) {
    job_.log().write(LogLevel::error, error.what());
  }
}

void Engine::abort(const std::string& reason) noexcept {
  job_.watch().request_failure(std::make_exception_ptr(AbortRequested{reason}));
  Lock lock(mutex_);
  has_news_ = true;
  drive_until(lock, Isolation::always, [&] { return stopped_; });
  failure_was_seen_ = true;
  lock.unlock();
  shut_down();
}

// Without the watchdog, which goes with the heartbeats, nothing would notice a stuck helper.
bool Engine::isolates(Isolation isolation) const {
  return job_.allows_threads() && job_.options().heartbeats &&
         (isolation == Isolation::always || !job_.options().on_failure);
}

void Engine::run_in_background() {
  Lock lock(mutex_);
  while (!stopped_) {
    if (driving_ || blocked_callers_ > 0) {
      // A caller that leaves work behind wakes this thread; the limit keeps heartbeats going.
      wake_thread_.wait_for(lock, job_.heartbeat().value_or(long_rest) / 2);
    } else if (round_is_due()) {
      drive(lock, /*isolating=*/false);
    } else {
      wake_thread_.wait_until(lock, Clock::time_point(next_round_));
    }
  }
}

template <class Done>
void Engine::drive_until(Lock& lock, Isolation isolation, Done done) {
  ++blocked_callers_;
  job_.watch().set_caller_blocked(true);
  while (!done()) {
    if (driving_ && job_.watchdog().is_lost()) {
      leave_driver_behind();
    } else if (driving_) {
      wake_callers_.wait_for(lock, between_looks_at_driver);
    } else if (round_is_due()) {
      drive(lock, isolates(isolation));
    } else {
      wake_callers_.wait_until(lock, Clock::time_point(next_round_));
    }
  }
  if (--blocked_callers_ > 0) return;
  job_.watch().set_caller_blocked(false);
  if (!driving_ && (has_work_ || has_news_ || stopped_)) wake_thread_.notify_one();
}

void Engine::drive(Lock& lock, bool isolating) {
  has_news_ = false;
  accepting_.swap(inbox_);
  as_driver(lock, isolating, std::bind_front(&Engine::run_round, this, closing_));
  if (left_behind_) return;
  ++statistics_.rounds;
  const std::optional<Duration> pause = coordinator_->pause();
  has_work_ = pause.has_value();
  next_round_ = Clock::now() + pause.value_or(job_.heartbeat().value_or(long_rest));
}

void Engine::run_round(bool closing) {
  const auto round = [this, closing] {
    coordinator_->accept(accepting_);
    if (closing) coordinator_->close();
    job_.watch().throw_if_requested();
    coordinator_->run_round();
  };
  // Between neighbourhoods every round calls MPI. Inside one, the coordinator isolates what does.
  job_.fabric().neighbourhoods() > 1 ? job_.watch().isolate(round) : round();
}

template <class Task>
void Engine::as_driver(Lock& lock, bool isolating, Task task) {
  driving_ = true;
  job_.watchdog().set_driving(true);
  job_.watch().set_isolating(isolating);
  lock.unlock();
  bool helper_is_stuck = false;
  try {
    job_.select_gpu();
    task();
  } catch (...) {
    failing_ = true;
    job_.watchdog().release_tensors();
    try {
      job_.watch().isolate([this, cause = std::current_exception()] { handle_failure(cause); });
    } catch (...) {
      helper_is_stuck = true;
    }
  }
  lock.lock();
  if (helper_is_stuck) leave_driver_behind();
  if (left_behind_) return;
  driving_ = false;
  job_.watchdog().set_driving(false);
  stopped_ = spread_.error || coordinator_->finished();
  if (stopped_) job_.watchdog().stand_down();
  failure_ = spread_.error;
  if (failure_) fail_everything();
  wake_callers_.notify_all();
}

void Engine::handle_failure(const std::exception_ptr& cause) noexcept {
  // First, as the handler of the failure may end the process.
  if (job_.timeline() != nullptr) job_.timeline()->salvage();
  job_.watchdog().pulse();
  spread_ = spread_failure(job_, cause);
  if (job_.gpu_collectives() != nullptr && !abort_gpu()) {
    job_.gpu()->abandon();
    job_.log().write(LogLevel::error, gpu_is_still_working);
  }
}

// The watchdog has stood down by now, so the abort gets a thread that can be left behind.
bool Engine::abort_gpu() noexcept {
  try {
    const auto is_dry = std::make_shared<bool>(false);
    gpu_aborter_.emplace("roundel abort").post([this, is_dry] {
      try {
        job_.select_gpu();
      } catch (const Error&) {
        // NCCL must be aborted even if the GPU has failed.
      }
      *is_dry = job_.gpu_collectives()->abort();
    });
    return gpu_aborter_->wait_for(longest_gpu_abort) && *is_dry;
  } catch (const std::exception&) {
    return false;
  }
}

void Engine::trim_gpu_cache() {
  Lock lock(mutex_);
  // A GPU that looks idle may be about to get one of this context's collectives.
  if (job_.gpu() == nullptr || driving_ || has_work_ || has_news_ || stopped_) return;
  lock.unlock();
  job_.gpu()->trim_cache();
}

void Engine::leave_driver_behind() {
  if (left_behind_) return;
  failing_ = stopped_ = left_behind_ = true;
  failure_ = std::make_exception_ptr(CommunicationError(job_.watchdog().cause()));
  if (job_.gpu() != nullptr) {
    job_.gpu()->abandon();
    job_.log().write(LogLevel::error, gpu_is_still_working);
  }
  wake_callers_.notify_all();
  wake_thread_.notify_one();
}

void Engine::fail_if_left_behind(Operation& operation) {
  if (!left_behind_ || operation.done) return;
  operation.error = failure_;
  operation.done = failure_was_seen_ = true;
}

void Engine::supervise(Isolation isolation) {
  Lock lock(mutex_);
  if (driving_ || stopped_) return;
  as_driver(lock, isolates(isolation),
            [this] { job_.watch().isolate([this] { job_.watch().look_for_failures(); }); });
  wake_thread_.notify_one();  // Submissions made meanwhile counted on the driver.
}

void Engine::finish(std::span<const OperationPointer> operations, const Statistics& gained) {
  {
    const Lock lock(mutex_);
    statistics_.operations += gained.operations;
    statistics_.transfers += gained.transfers;
    statistics_.bytes += gained.bytes;
    statistics_.transfer_time += gained.transfer_time;
    for (const OperationPointer& operation : operations) {
      names_in_flight_.erase(operation->request.name);
      if (operation->request.signature.kind == protocol::Kind::join) joining_ = false;
      operation->done = true;
    }
  }
  wake_callers_.notify_all();
}

void Engine::fail_everything() {
  std::vector<OperationPointer> unfinished = coordinator_->abandon();
  unfinished.insert(unfinished.end(), accepting_.begin(), accepting_.end());
  unfinished.insert(unfinished.end(), inbox_.begin(), inbox_.end());
  accepting_.clear();
  inbox_.clear();
  names_in_flight_.clear();
  for (const OperationPointer& operation : unfinished) {
    if (!operation) continue;
    operation->error = failure_;
    operation->done = true;
    failure_was_seen_ = true;
  }
}

void Engine::shut_down() noexcept {
  std::call_once(shut_down_, [&] {
    wake_thread_.notify_one();
    if (thread_.joinable() && !left_behind_) thread_.join();
    Job::Ending ending = Job::Ending::stuck;
    if (!left_behind_ && !(gpu_aborter_ && gpu_aborter_->is_busy()) && probes_have_ended()) {
      ending = spread_.is_abort ? Job::Ending::aborted : Job::Ending::failed;
      if (!failure_) ending = Job::Ending::closed;
    }
    may_be_freed_ = job_.end(ending);
  });
}

bool Engine::probes_have_ended() {
  Lock lock(mutex_);
  return wake_callers_.wait_for(lock, longest_call(job_.options()), [&] { return probes_ == 0; });
}

}  // namespace roundel::detail
