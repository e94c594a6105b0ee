#include "train/metrics/step_timer.hpp"

#include <algorithm>
#include <utility>

namespace roundel::train {
namespace {

/// The host may queue one more while the back end has these left to do.
constexpr int most_unread_steps = 2;

std::pair<StepPhase, const char*> identify(StepTimer::Phase phase) {
  if (phase == &PhaseTimes::data) return {StepPhase::data, "data"};
  if (phase == &PhaseTimes::compute) return {StepPhase::compute, "compute"};
  if (phase == &PhaseTimes::update) return {StepPhase::update, "update"};
  return {StepPhase::exchange, "exchange"};
}

}  // namespace

StepTimer::StepTimer(Context& context, LapQueue::Make make_stopwatch)
    : context_(context), stopwatch_(std::move(make_stopwatch)), profiler_(context) {
  if (context.records_timeline()) spans_.emplace(context);
}

void StepTimer::watch_buckets(const Gradients& gradients) {
  read_steps(0);
  buckets_ = BucketTimes(gradients.buckets());
}

void StepTimer::begin_step() {
  if (spans_ && !context_.records_timeline()) spans_.reset();
  read_steps(most_unread_steps);
  buckets_.begin_step();
  at_step_start_ = context_.statistics();
  end_lap({.kind = std::exchange(paused_, false) ? Lap::pause : Lap::gap});
}

void StepTimer::begin_exchange() {
  end_lap({.kind = Lap::before_exchange});
  transferred_before_ = context_.statistics().transfer_time;
  blocked_since_ = Clock::now();
}

void StepTimer::end_exchange() {
  const std::chrono::duration<double> waited =
      Clock::now() - blocked_since_ - (context_.statistics().transfer_time - transferred_before_);
  end_lap({.kind = Lap::exchange_end, .waited = waited.count()});
}

void StepTimer::gradient_ready(std::size_t index) {
  buckets_.mark_ready(
      index, [this](std::size_t bucket) { end_lap({.kind = Lap::bucket_end, .bucket = bucket}); });
}

void StepTimer::end_layer(const std::string& name, bool backward) {
  if (spans_) end_lap({.kind = backward ? Lap::backward : Lap::forward, .layer = &name});
}

void StepTimer::end_step(std::int64_t samples) {
  const Statistics now = context_.statistics();
  end_lap({.kind = Lap::step_end,
           .samples = samples,
           .traffic = {.bytes = now.bytes - at_step_start_.bytes,
                       .transfer_time = now.transfer_time - at_step_start_.transfer_time}});
  ++unread_steps_;
}

const StepLog& StepTimer::log() {
  read_steps(0);
  return log_;
}

std::vector<BucketFigures> StepTimer::buckets() {
  read_steps(0);
  return buckets_.figures();
}

Profile StepTimer::gather(const Remedies& remedies) {
  read_steps(0);
  return profiler_.gather(remedies);
}

void StepTimer::end_lap(Lap lap) {
  if (spans_) lap.queued = Clock::now();
  stopwatch_.end_lap();
  laps_.push_back(lap);
}

void StepTimer::read_steps(int leaving) {
  auto next = laps_.begin();
  for (; unread_steps_ > leaving; ++next) {
    const double seconds = std::max(stopwatch_.read_lap(), 0.0);
    count(*next, seconds);
    if (spans_) draw(*next, seconds, *spans_);
  }
  laps_.erase(laps_.begin(), next);
}

void StepTimer::count(const Lap& lap, double seconds) {
  if (lap.kind == Lap::exchange_end) {
    const double waited = std::clamp(lap.waited, 0.0, seconds);
    step_.wait += waited;
    step_.exchange += seconds - waited;
    return profiler_.add(StepPhase::exchange, seconds);
  }
  open_ += seconds;
  switch (lap.kind) {
    case Lap::gap:
      return profiler_.add(StepPhase::other, std::exchange(open_, 0));
    case Lap::pause:
      return profiler_.add(StepPhase::pause, std::exchange(open_, 0));
    case Lap::bucket_end:
      return buckets_.add(lap.bucket, step_.compute + open_);
    case Lap::phase_end:
      return close_phase(lap.phase);
    case Lap::step_end:
      close_phase(&PhaseTimes::update);
      log_.add(std::exchange(step_, {}), lap.samples);
      profiler_.end_step(lap.traffic);
      --unread_steps_;
      return;
    default:
      return;
  }
}

void StepTimer::close_phase(Phase phase) {
  step_.*phase += open_;
  profiler_.add(identify(phase).first, std::exchange(open_, 0));
}

void StepTimer::draw(const Lap& lap, double seconds, PhaseSpans& spans) {
  spans.advance(seconds, lap.queued);
  switch (lap.kind) {
    case Lap::gap:
      return spans.end_phase("other");
    case Lap::pause:
      return spans.end_phase("pause");
    case Lap::phase_end:
      return spans.end_phase(identify(lap.phase).second);
    case Lap::step_end:
      return spans.end_phase("update");
    case Lap::before_exchange:
      return spans.begin_exchange();
    case Lap::exchange_end:
      return spans.end_exchange();
    case Lap::forward:
    case Lap::backward:
      return spans.end_layer(*lap.layer, lap.kind == Lap::backward);
    case Lap::bucket_end:
      return;
  }
}

}  // namespace roundel::train
