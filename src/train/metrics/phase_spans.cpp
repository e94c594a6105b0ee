#include "train/metrics/phase_spans.hpp"

#include <algorithm>

namespace roundel::train {

// A GPU tells only how long a lap took. It ended after it was queued and before it was read, which
// ties the GPU's clock to the host's.
void PhaseSpans::advance(double seconds, Clock::time_point queued) {
  const auto length =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  now_ = std::max(std::clamp(now_ + length, queued, Clock::now()), now_);
}

void PhaseSpans::end_layer(std::string_view name, bool backward) {
  context_.add_span(name, std::exchange(layer_start_, now_), now_,
                    backward ? "backward" : "forward");
}

void PhaseSpans::begin_exchange() {
  // One that follows the end of a phase leaves a sliver of the next.
  constexpr std::chrono::microseconds sliver{10};
  if (now_ - piece_start_ > sliver) pieces_.emplace_back(piece_start_, now_);
  piece_start_ = now_;
}

void PhaseSpans::end_exchange() {
  context_.add_span("exchange", std::exchange(piece_start_, now_), now_, "step");
}

void PhaseSpans::end_phase(std::string_view name) {
  pieces_.emplace_back(piece_start_, now_);
  for (const auto& [begin, end] : pieces_) context_.add_span(name, begin, end, "step");
  pieces_.clear();
  layer_start_ = piece_start_ = now_;
}

}  // namespace roundel::train
