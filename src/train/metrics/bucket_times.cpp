#include "train/metrics/bucket_times.hpp"

#include <algorithm>

namespace roundel::train {

BucketTimes::BucketTimes(const std::vector<BucketInfo>& buckets) {
  for (const BucketInfo& bucket : buckets) {
    for (const std::size_t gradient : bucket.gradients) {
      buckets_of_.resize(std::max(buckets_of_.size(), gradient + 1));
      buckets_of_[gradient].push_back(buckets_.size());
    }
    buckets_.push_back({bucket.bytes, bucket.gradients.size()});
  }
}

void BucketTimes::begin_step() {
  // A prime, so as not to keep step with anything else that recurs.
  constexpr std::int64_t steps_between_samples = 37;
  timed_ = steps_ < std::int64_t{most_samples} || steps_ % steps_between_samples == 0;
  ++steps_;
  if (!timed_) return;
  for (Bucket& bucket : buckets_) bucket.missing = bucket.gradients;
}

void BucketTimes::mark_ready(std::size_t gradient,
                             const std::function<void(std::size_t)>& completed) {
  if (!timed_ || gradient >= buckets_of_.size()) return;
  for (const std::size_t bucket : buckets_of_[gradient]) {
    if (--buckets_[bucket].missing == 0) completed(bucket);
  }
}

void BucketTimes::add(std::size_t bucket, double seconds) {
  buckets_[bucket].latest[buckets_[bucket].samples++ % most_samples] = seconds;
}

std::vector<BucketFigures> BucketTimes::figures() const {
  std::vector<BucketFigures> figures;
  for (Bucket bucket : buckets_) {
    const std::size_t count = std::clamp<std::size_t>(bucket.samples, 1, most_samples);
    std::sort(bucket.latest.begin(), bucket.latest.begin() + count);
    figures.push_back({bucket.bytes, bucket.latest[(count - 1) / 2]});
  }
  std::stable_sort(figures.begin(), figures.end(),
                   [](const auto& a, const auto& b) { return a.ready < b.ready; });
  return figures;
}

}  // namespace roundel::train
