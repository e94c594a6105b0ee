// An evenly spaced sample of a rank's steps, in constant memory. Ranks that make the same steps
// keep the same ones, so they can be compared exchange by exchange.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "roundel/profile.hpp"

namespace roundel {

struct StepSample {
  /// Further exchanges of a step are added to these in turn.
  static constexpr std::size_t most_exchanges = 128;

  PhaseTimes times;  ///< All the time spent blocked is in `exchange`.
  std::array<float, most_exchanges> blocked{};
  std::size_t exchanges = 0;

  void add_exchange(double seconds);
};

class StepSamples {
 public:
  StepSamples() { kept_.reserve(most_kept); }

  void add(const StepSample& step);
  void clear();
  std::int64_t steps() const { return steps_; }
  /// The most exchanges that a step has kept apart.
  std::size_t width() const { return width_; }

  /// The seconds blocked, in rows of `width`, for those of the first `steps` that every rank has
  /// kept if none has made more than `most_steps`.
  std::vector<float> blocked(std::int64_t steps, std::int64_t most_steps, std::size_t width) const;
  /// Sets `mean` and `steady`. `least_blocked` is the minimum of blocked() over the ranks: the last
  /// rank to reach an exchange waits for no one, so any time beyond its own is a wait.
  void summarise(std::span<const float> least_blocked, std::int64_t most_steps, std::size_t width,
                 RankFigures& figures) const;

 private:
  static constexpr std::int64_t most_kept = 512;

  static std::int64_t spacing_after(std::int64_t steps);
  const StepSample& row(std::size_t number, std::int64_t most_steps) const;

  std::vector<StepSample> kept_;
  PhaseTimes sums_;
  std::int64_t steps_ = 0;
  std::size_t width_ = 1;
};

}  // namespace roundel
