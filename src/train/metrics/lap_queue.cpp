#include "train/metrics/lap_queue.hpp"

#include <utility>

namespace roundel::train {

void LapQueue::end_lap() {
  const bool fills = running_.back().unread + 1 == most_unread_laps;
  if (fills && spare_.empty()) spare_.push_back(make_());
  running_.back().stopwatch->end_lap();
  ++running_.back().unread;
  if (!fills) return;
  spare_.back()->end_lap();
  running_.push_back({std::move(spare_.back()), 1, /*starts_idle=*/true});
  spare_.pop_back();
}

double LapQueue::read_lap() {
  Watch& oldest = running_.front();
  if (std::exchange(oldest.starts_idle, false)) {
    oldest.stopwatch->read_lap();
    --oldest.unread;
  }
  const double seconds = oldest.stopwatch->read_lap();
  if (--oldest.unread == 0 && running_.size() > 1) {
    spare_.push_back(std::move(oldest.stopwatch));
    running_.erase(running_.begin());
  }
  return seconds;
}

}  // namespace roundel::train
