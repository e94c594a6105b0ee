// The step profiler: where the time of a training step goes on each rank.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <span>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "comm/collectives/allgather_object.hpp"
#include "roundel/profile.hpp"

namespace roundel {
namespace {

void add_scaled(PhaseTimes& sums, const PhaseTimes& times, double factor) {
  for (const auto phase : {&PhaseTimes::data, &PhaseTimes::compute, &PhaseTimes::exchange,
                           &PhaseTimes::wait, &PhaseTimes::update}) {
    sums.*phase += factor * times.*phase;
  }
}

PhaseTimes mean_of(std::span<const PhaseTimes> steps) {
  PhaseTimes mean;
  for (const PhaseTimes& step : steps)
    add_scaled(mean, step, 1.0 / static_cast<double>(steps.size()));
  return mean;
}

/// Picks the step to keep from a group of `spacing` steps. The choice is pseudo-random, so that it
/// does not alias with work that recurs every few steps, and is one of those kept at half the
/// spacing.
std::int64_t kept_step(std::int64_t group, std::int64_t spacing) {
  for (; spacing > 1; spacing /= 2) {
    const auto mixed = static_cast<std::uint64_t>(group + spacing) * 0x9E3779B97F4A7C15U;
    group = 2 * group + static_cast<std::int64_t>(mixed >> 63);
  }
  return group;
}

double seconds_in(Duration duration) { return std::chrono::duration<double>(duration).count(); }

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// Returns how long a thread of this process has been ready to run without a core, including the
/// time for which a CPU quota held it back, or 0 if the kernel does not say. A step calls this, so
/// it allocates nothing.
double run_queue_seconds(pid_t thread) {
  std::array<char, 128> text{};
  std::snprintf(text.data(), text.size(), "/proc/self/task/%d/schedstat", thread);
  const int file = ::open(text.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  const ssize_t length = ::read(file, text.data(), text.size() - 1);
  ::close(file);
  if (length <= 0) return 0;
  // The first field is the time on a core, and the second the time in the queue, in nanoseconds.
  char* second = nullptr;
  std::strtoull(text.data(), &second, 10);
  return 1e-9 * static_cast<double>(std::strtoull(second, nullptr, 10));
}

}  // namespace

struct StepSample {
  /// The exchanges of a step that has more than this wrap round, and are added to the earlier ones.
  static constexpr std::size_t max_exchanges = 128;

  PhaseTimes times;  ///< All the time spent blocked is in `exchange`.
  std::array<float, max_exchanges> blocked{};
  std::size_t exchanges = 0;

  void add_exchange(double seconds) {
    times.exchange += seconds;
    blocked[exchanges++ % max_exchanges] += static_cast<float>(seconds);
  }
};

/// An evenly spaced sample of a rank's steps, in constant memory. Ranks that make the same steps
/// keep the same ones, so they can be compared exchange by exchange.
class StepSamples {
 public:
  StepSamples() { kept_.reserve(max_kept); }

  void add(const StepSample& step) {
    add_scaled(sums_, step.times, 1);
    width_ = std::clamp(step.exchanges, width_, StepSample::max_exchanges);
    const std::int64_t spacing = spacing_after(steps_ + 1);
    if (spacing != spacing_after(steps_)) {
      for (std::int64_t group = 0; group < max_kept / 2; ++group) {
        kept_[group] = kept_[kept_step(group, spacing) / (spacing / 2)];
      }
      kept_.resize(max_kept / 2);
    }
    if (steps_ == kept_step(steps_ / spacing, spacing)) kept_.push_back(step);
    ++steps_;
  }

  void clear() {
    kept_.clear();
    sums_ = {};
    steps_ = 0;
  }

  std::int64_t steps() const { return steps_; }
  /// Returns the largest number of exchanges that a step has recorded separately.
  std::size_t width() const { return width_; }

  /// Returns the seconds blocked in each exchange, in a row of `width` for each sampled step. It
  /// covers those of the first `steps` that every rank has kept, given that none has made more than
  /// `max_steps`.
  std::vector<float> blocked(std::int64_t steps, std::int64_t max_steps, std::size_t width) const {
    std::vector<float> rows;
    for (std::int64_t number = 0; number < steps / spacing_after(max_steps); ++number) {
      const float* first = row(number, max_steps).blocked.data();
      rows.insert(rows.end(), first, first + width);
    }
    return rows;
  }

  /// Sets `mean` and `steady`. `min_blocked` is the minimum of blocked() over the ranks. The last
  /// rank to reach an exchange waits for no one, so any time beyond its own is a wait for a
  /// straggler.
  void summarise(std::span<const float> min_blocked, std::int64_t max_steps, std::size_t width,
                 RankFigures& figures) const {
    figures.mean = {};
    if (steps_ > 0) add_scaled(figures.mean, sums_, 1.0 / static_cast<double>(steps_));
    figures.steady = figures.mean;
    if (min_blocked.empty()) return;

    std::vector<PhaseTimes> split(min_blocked.size() / width);
    for (std::size_t number = 0; number < split.size(); ++number) {
      const StepSample& step = row(number, max_steps);
      PhaseTimes& times = split[number] = step.times;
      for (std::size_t exchange = 0; exchange < width; ++exchange) {
        times.wait += step.blocked[exchange] - min_blocked[number * width + exchange];
      }
      times.wait = std::min(times.wait, times.exchange);
      times.exchange -= times.wait;
    }
    if (const PhaseTimes sampled = mean_of(split); sampled.wait > 0) {
      figures.mean.wait =
          figures.mean.exchange * (sampled.wait / (sampled.wait + sampled.exchange));
      figures.mean.exchange -= figures.mean.wait;
    }
    std::sort(split.begin(), split.end(),
              [](const PhaseTimes& a, const PhaseTimes& b) { return a.total() < b.total(); });
    split.resize(std::max<std::size_t>(split.size() * 19 / 20, 1));
    figures.steady = mean_of(split);
  }

 private:
  static constexpr std::int64_t max_kept = 512;

  static std::int64_t spacing_after(std::int64_t steps) {
    std::int64_t spacing = 1;
    while (steps > spacing * max_kept) spacing *= 2;
    return spacing;
  }

  const StepSample& row(std::size_t number, std::int64_t max_steps) const {
    const std::int64_t step =
        kept_step(static_cast<std::int64_t>(number), spacing_after(max_steps));
    return kept_.at(step / spacing_after(steps_));
  }

  std::vector<StepSample> kept_;
  PhaseTimes sums_;
  std::int64_t steps_ = 0;
  std::size_t width_ = 1;
};

class StepProfiler::State {
 public:
  State(Context& context, int warm_up_steps) : context_(context), warm_up_left_(warm_up_steps) {
    if (warm_up_steps < 0) throw UsageError("the number of warm-up steps is negative");
  }

  void end_phase(StepPhase phase) {
    static constexpr std::array names{"data", "compute", "exchange", "update", "other", "pause"};
    const Clock::time_point now = Clock::now();
    add(phase, seconds_in(now - phase_start_));
    context_.add_span(names.at(static_cast<std::size_t>(phase)), phase_start_, now, "step");
    phase_start_ = now;
    // The traffic of a pause is left out too, unless it is mixed with that of the step.
    if (phase == StepPhase::pause && step_.exchanges == 0) counted_ = context_.statistics();
  }

  void add(StepPhase phase, double seconds) {
    if (!(std::isfinite(seconds) && seconds >= 0)) {
      throw UsageError("a phase cannot take " + std::to_string(seconds) + " seconds");
    }
    if (phase == StepPhase::data) step_.times.data += seconds;
    if (phase == StepPhase::compute) step_.times.compute += seconds;
    if (phase == StepPhase::exchange) step_.add_exchange(seconds);
    if (phase == StepPhase::update) step_.times.update += seconds;
    if (phase == StepPhase::other) other_ += seconds;
  }

  Statistics take_traffic() {
    const Statistics before = std::exchange(counted_, context_.statistics());
    return {.bytes = counted_.bytes - before.bytes,
            .transfer_time = counted_.transfer_time - before.transfer_time};
  }

  void end_step(const Statistics& traffic) {
    // The warm-up is forgotten only once there is a step to take its place.
    if (warm_up_left_ == 0) {
      samples_.clear();
      sums_ = {};
    }
    samples_.add(step_);
    sums_.wall += step_.times.total() + std::exchange(other_, 0);
    sums_.bytes += static_cast<double>(traffic.bytes);
    sums_.transfer += seconds_in(traffic.transfer_time);
    step_ = {};
    if (--warm_up_left_ != 0) return;
    started_ = Clock::now();
    processor_at_start_ = processor_seconds();
    thread_ = ::gettid();
    run_queue_at_start_ = run_queue_seconds(thread_);
  }

  Profile gather(const Remedies& remedies) {
    RankFigures mine = own_figures();
    const double queued =
        std::max(run_queue_seconds(thread_) - run_queue_at_start_, 0.0) / elapsed();
    // One maximum gives all four, with the minimum of the steps as that of their negatives.
    std::array<std::int64_t, 4> maxima{mine.steps, -mine.steps,
                                       static_cast<std::int64_t>(samples_.width()),
                                       warm_up_left_ >= 0 ? 1 : 0};
    context_.allreduce(maxima, Reduction::max, "roundel::StepProfiler steps");
    const auto [max_steps, negated_min_steps, width, is_warming_up] = maxima;
    std::vector<float> blocked = samples_.blocked(-negated_min_steps, max_steps, width);
    context_.allreduce(blocked, Reduction::min, "roundel::StepProfiler exchanges");
    samples_.summarise(blocked, max_steps, width, mine);

    Profile profile;
    JobFigures& job = profile.figures;
    job.ranks = allgather_object(context_, mine, "roundel::StepProfiler figures");
    for (int rank = 0; rank < context_.size(); ++rank)
      job.hosts.push_back(context_.host_name(rank));
    job.nodes = context_.nodes();
    job.on_gpus = context_.gpu() >= 0;
    job.binding_hint = context_.binding_hint();
    profile.verdict =
        find_bottleneck(is_warming_up == 0 ? job : without_steps(job), remedies,
                        allgather_object(context_, queued, "roundel::StepProfiler run queue"));
    return profile;
  }

 private:
  static JobFigures without_steps(JobFigures job) {
    for (RankFigures& rank : job.ranks) rank.steps = 0;
    return job;
  }

  /// Steps that are reported late began before `started_`, so their sum may be the longer time.
  double elapsed() const { return std::max(seconds_in(Clock::now() - started_), sums_.wall); }

  RankFigures own_figures() const {
    RankFigures figures;
    figures.steps = samples_.steps();
    figures.core_share = context_.core_share();
    if (figures.steps == 0) return figures;
    for (const auto sum : {&RankFigures::wall, &RankFigures::bytes, &RankFigures::transfer}) {
      figures.*sum = sums_.*sum / static_cast<double>(figures.steps);
    }
    figures.busy_cores = (processor_seconds() - processor_at_start_) / elapsed();
    return figures;
  }

  Context& context_;
  std::int64_t warm_up_left_;
  StepSamples samples_;
  RankFigures sums_;
  StepSample step_;
  double other_ = 0;
  Statistics counted_ = context_.statistics();
  double processor_at_start_ = processor_seconds();
  pid_t thread_ = ::gettid();  ///< The thread that trains.
  double run_queue_at_start_ = run_queue_seconds(thread_);
  Clock::time_point started_ = Clock::now();
  Clock::time_point phase_start_ = started_;
};

StepProfiler::StepProfiler(Context& context, int warm_up_steps)
    : state_(std::make_unique<State>(context, warm_up_steps)) {}
StepProfiler::StepProfiler(StepProfiler&& other) noexcept = default;
StepProfiler& StepProfiler::operator=(StepProfiler&& other) noexcept = default;
StepProfiler::~StepProfiler() = default;

void StepProfiler::end_phase(StepPhase phase) { state_->end_phase(phase); }
void StepProfiler::add(StepPhase phase, double seconds) { state_->add(phase, seconds); }
void StepProfiler::end_step() { state_->end_step(state_->take_traffic()); }
void StepProfiler::end_step(const Statistics& traffic) { state_->end_step(traffic); }
Profile StepProfiler::gather() { return gather({}); }
Profile StepProfiler::gather(const Remedies& remedies) { return state_->gather(remedies); }

}  // namespace roundel
