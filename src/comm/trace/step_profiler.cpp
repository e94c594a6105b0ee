#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <utility>

#include "base/clock.hpp"
#include "comm/trace/gather_values.hpp"
#include "comm/trace/step_samples.hpp"
#include "roundel/profile.hpp"

namespace roundel {
namespace {

double seconds_in(Duration duration) { return std::chrono::duration<double>(duration).count(); }

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// How long a thread of this process has been ready to run without a core, which includes the time
/// for which a CPU quota held it back. It is 0 where the kernel does not say. A step calls this, so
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

class StepProfiler::State {
 public:
  State(Context& context, int warm_up_steps) : context_(context), warm_up_left_(warm_up_steps) {
    if (warm_up_steps < 0) throw UsageError("the number of warm-up steps is negative");
  }

  void end_phase(StepPhase phase) {
    static constexpr std::array names{"data", "compute", "exchange", "update", "other", "pause"};
    const Clock::time_point now = Clock::now();
    add(phase, seconds_in(now - marked_));
    context_.add_span(names.at(static_cast<std::size_t>(phase)), marked_, now, "step");
    marked_ = now;
    // The traffic of a pause is left out too, unless it is mixed with that of the step.
    if (phase == StepPhase::pause && step_.exchanges == 0) counted_ = context_.statistics();
  }

  void add(StepPhase phase, double seconds) {
    if (!(std::isfinite(seconds) && seconds >= 0)) {
      throw UsageError("a phase cannot take " + std::to_string(seconds) + " seconds");
    }
    switch (phase) {
      case StepPhase::data:
        step_.times.data += seconds;
        break;
      case StepPhase::compute:
        step_.times.compute += seconds;
        break;
      case StepPhase::exchange:
        step_.add_exchange(seconds);
        break;
      case StepPhase::update:
        step_.times.update += seconds;
        break;
      case StepPhase::other:
        other_ += seconds;
        break;
      case StepPhase::pause:
        break;
    }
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
    std::array<std::int64_t, 4> most{mine.steps, -mine.steps,
                                     static_cast<std::int64_t>(samples_.width()),
                                     warm_up_left_ >= 0 ? 1 : 0};
    context_.allreduce(most, Reduction::max, "roundel::StepProfiler steps");
    const auto width = static_cast<std::size_t>(most[2]);
    std::vector<float> blocked = samples_.blocked(-most[1], most[0], width);
    context_.allreduce(blocked, Reduction::min, "roundel::StepProfiler exchanges");
    samples_.summarise(blocked, most[0], width, mine);

    Profile profile;
    JobFigures& job = profile.figures;
    job.ranks = helpers::gather_values(context_, mine, "roundel::StepProfiler figures");
    for (int rank = 0; rank < context_.size(); ++rank)
      job.hosts.push_back(context_.host_name(rank));
    job.nodes = context_.nodes();
    job.on_gpus = context_.gpu() >= 0;
    job.binding_hint = context_.binding_hint();
    profile.verdict =
        judge(most[3] == 0 ? job : without_steps(job), remedies,
              helpers::gather_values(context_, queued, "roundel::StepProfiler run queue"));
    return profile;
  }

 private:
  static JobFigures without_steps(JobFigures job) {
    for (RankFigures& rank : job.ranks) rank.steps = 0;
    return job;
  }

  /// Steps that are reported late began before they were known of.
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
  pid_t thread_ = ::gettid();  ///< The one that trains.
  double run_queue_at_start_ = run_queue_seconds(thread_);
  Clock::time_point started_ = Clock::now();
  Clock::time_point marked_ = started_;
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
