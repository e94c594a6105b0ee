#include "train/metrics/step_log.hpp"

#include <algorithm>

namespace roundel::train {
namespace {

template <class Entry, class Measure>
double median(const std::vector<Entry>& entries, const Measure& measure) {
  if (entries.empty()) return 0;
  std::vector<double> values(entries.size());
  std::transform(entries.begin(), entries.end(), values.begin(), measure);
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

void StepLog::add(const PhaseTimes& times, std::int64_t samples) {
  total_seconds_ += times.total();
  if (steps_++ % spacing_ != 0) return;
  if (entries_.size() == most_entries) {
    for (std::size_t kept = 0; kept < most_entries / 2; ++kept) entries_[kept] = entries_[2 * kept];
    entries_.resize(most_entries / 2);
    spacing_ *= 2;
  }
  entries_.push_back({times, samples});
}

PhaseTimes StepLog::median_times() const {
  PhaseTimes medians;
  for (const auto phase : {&PhaseTimes::data, &PhaseTimes::compute, &PhaseTimes::exchange,
                           &PhaseTimes::wait, &PhaseTimes::update}) {
    medians.*phase = median(entries_, [&](const Entry& entry) { return entry.times.*phase; });
  }
  return medians;
}

double StepLog::median_samples_per_second() const {
  return median(entries_, [](const Entry& entry) {
    return static_cast<double>(entry.samples) / entry.times.total();
  });
}

}  // namespace roundel::train
