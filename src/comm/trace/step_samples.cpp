#include "comm/trace/step_samples.hpp"

#include <algorithm>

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

/// The step that is kept of each `spacing` must not beat with work that recurs every few steps, and
/// must be one of those that were kept at half the spacing.
std::int64_t kept_step(std::int64_t group, std::int64_t spacing) {
  for (; spacing > 1; spacing /= 2) {
    const auto mixed = static_cast<std::uint64_t>(group + spacing) * 0x9E3779B97F4A7C15U;
    group = 2 * group + static_cast<std::int64_t>(mixed >> 63);
  }
  return group;
}

}  // namespace

void StepSample::add_exchange(double seconds) {
  times.exchange += seconds;
  blocked[exchanges++ % most_exchanges] += static_cast<float>(seconds);
}

std::int64_t StepSamples::spacing_after(std::int64_t steps) {
  std::int64_t spacing = 1;
  while (steps > spacing * most_kept) spacing *= 2;
  return spacing;
}

void StepSamples::add(const StepSample& step) {
  add_scaled(sums_, step.times, 1);
  width_ = std::clamp(step.exchanges, width_, StepSample::most_exchanges);
  const std::int64_t spacing = spacing_after(steps_ + 1);
  if (spacing != spacing_after(steps_)) {
    for (std::int64_t group = 0; group < most_kept / 2; ++group) {
      kept_[group] = kept_[kept_step(group, spacing) / (spacing / 2)];
    }
    kept_.resize(most_kept / 2);
  }
  if (steps_ == kept_step(steps_ / spacing, spacing)) kept_.push_back(step);
  ++steps_;
}

void StepSamples::clear() {
  kept_.clear();
  sums_ = {};
  steps_ = 0;
}

const StepSample& StepSamples::row(std::size_t number, std::int64_t most_steps) const {
  const std::int64_t step = kept_step(static_cast<std::int64_t>(number), spacing_after(most_steps));
  return kept_.at(step / spacing_after(steps_));
}

std::vector<float> StepSamples::blocked(std::int64_t steps, std::int64_t most_steps,
                                        std::size_t width) const {
  std::vector<float> rows;
  for (std::int64_t number = 0; number < steps / spacing_after(most_steps); ++number) {
    const float* first = row(number, most_steps).blocked.data();
    rows.insert(rows.end(), first, first + width);
  }
  return rows;
}

void StepSamples::summarise(std::span<const float> least_blocked, std::int64_t most_steps,
                            std::size_t width, RankFigures& figures) const {
  figures.mean = {};
  if (steps_ > 0) add_scaled(figures.mean, sums_, 1.0 / static_cast<double>(steps_));
  figures.steady = figures.mean;
  if (least_blocked.empty()) return;

  std::vector<PhaseTimes> split(least_blocked.size() / width);
  for (std::size_t number = 0; number < split.size(); ++number) {
    const StepSample& step = row(number, most_steps);
    PhaseTimes& times = split[number] = step.times;
    for (std::size_t exchange = 0; exchange < width; ++exchange) {
      times.wait += step.blocked[exchange] - least_blocked[number * width + exchange];
    }
    times.wait = std::min(times.wait, times.exchange);
    times.exchange -= times.wait;
  }
  if (const PhaseTimes sampled = mean_of(split); sampled.wait > 0) {
    figures.mean.wait = figures.mean.exchange * (sampled.wait / (sampled.wait + sampled.exchange));
    figures.mean.exchange -= figures.mean.wait;
  }
  std::sort(split.begin(), split.end(),
            [](const PhaseTimes& a, const PhaseTimes& b) { return a.total() < b.total(); });
  split.resize(std::max<std::size_t>(split.size() * 19 / 20, 1));
  figures.steady = mean_of(split);
}

}  // namespace roundel
