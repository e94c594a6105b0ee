// Times the phases of each step as the back end does them, for the log, the verdict and the
// timeline. A GPU's laps can be read only once it has got that far, so they are read a few steps
// late, which also bounds how far the host runs ahead.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "roundel/profile.hpp"
#include "train/metrics/bucket_times.hpp"
#include "train/metrics/lap_queue.hpp"
#include "train/metrics/phase_spans.hpp"
#include "train/metrics/step_log.hpp"

namespace roundel::train {

class StepTimer {
 public:
  using Phase = double PhaseTimes::*;

  StepTimer(Context& context, LapQueue::Make make_stopwatch);

  /// Between steps. Call it again if the buckets change.
  void watch_buckets(const Gradients& gradients);

  /// The time since the last step is in no phase. It counts as wall time, unless pause() was
  /// called.
  void begin_step();
  void pause() { paused_ = true; }
  /// A phase may recur in a step.
  void end_phase(Phase phase) { end_lap({.kind = Lap::phase_end, .phase = phase}); }
  /// Runs a call that waits for other ranks, or makes the back end's stream do so. It may come
  /// anywhere in a step, and is taken out of the phase around it. All ranks make the same ones.
  template <class Call>
  void exchange(const Call& call) {
    begin_exchange();
    call();
    end_exchange();
  }
  /// Once the back end has been given all the work that writes it.
  void gradient_ready(std::size_t index);
  /// For the timeline. `name` must last until the step has been read.
  void end_layer(const std::string& name, bool backward);
  /// Ends the update.
  void end_step(std::int64_t samples);

  /// These cover every step that has been ended, and wait for the back end.
  const StepLog& log();
  std::vector<BucketFigures> buckets();
  /// Every rank must call this.
  Profile gather(const Remedies& remedies = {});

 private:
  using Clock = std::chrono::steady_clock;

  struct Lap {
    enum Kind : std::uint8_t {
      gap,
      pause,
      phase_end,
      step_end,
      before_exchange,
      exchange_end,
      bucket_end,
      forward,
      backward
    };

    Kind kind;
    Phase phase = nullptr;
    double waited = 0;  ///< Of an exchange, as far as this rank alone can tell.
    std::size_t bucket = 0;
    const std::string* layer = nullptr;
    std::int64_t samples = 0;
    Statistics traffic = {};
    Clock::time_point queued = {};
  };

  void begin_exchange();
  void end_exchange();
  void end_lap(Lap lap);
  void read_steps(int leaving);
  void count(const Lap& lap, double seconds);
  void close_phase(Phase phase);
  static void draw(const Lap& lap, double seconds, PhaseSpans& spans);

  Context& context_;
  LapQueue stopwatch_;
  std::vector<Lap> laps_;  ///< Those not read yet.
  int unread_steps_ = 0;
  bool paused_ = true;
  Statistics at_step_start_;
  std::chrono::nanoseconds transferred_before_{0};
  Clock::time_point blocked_since_;

  PhaseTimes step_;
  double open_ = 0;  ///< Seconds of the phase that has not ended yet.
  StepLog log_;
  StepProfiler profiler_;
  BucketTimes buckets_;
  std::optional<PhaseSpans> spans_;  ///< While the timeline records.
};

}  // namespace roundel::train
