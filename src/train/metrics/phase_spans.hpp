// Lays a step's laps end to end on the timeline.
#pragma once

#include <chrono>
#include <string_view>
#include <utility>
#include <vector>

#include "roundel/context.hpp"

namespace roundel::train {

class PhaseSpans {
 public:
  using Clock = std::chrono::steady_clock;

  explicit PhaseSpans(const Context& context) : context_(context) {}

  /// Moves on by a lap whose end was `queued` then. The other calls end a span at this point.
  void advance(double seconds, Clock::time_point queued);
  void end_layer(std::string_view name, bool backward);
  /// The phase around an exchange gets its name only when it ends.
  void begin_exchange();
  void end_exchange();
  void end_phase(std::string_view name);

 private:
  const Context& context_;
  /// The first lap sets it, as that began at a time unknown here.
  Clock::time_point now_;
  Clock::time_point layer_start_ = Clock::now();
  Clock::time_point piece_start_ = layer_start_;
  std::vector<std::pair<Clock::time_point, Clock::time_point>> pieces_;
};

}  // namespace roundel::train
