// Autotunes one set of gradients: times its steps, agrees on the times with the other ranks, and
// logs the outcome. One thread at a time.
#pragma once

#include <memory>
#include <optional>

#include "base/clock.hpp"
#include "comm/ddp/gradient_layout.hpp"
#include "comm/engine/engine.hpp"
#include "comm/protocol/autotuner.hpp"

namespace roundel::detail {

class StepTuner {
 public:
  StepTuner(std::shared_ptr<Engine> engine, const GradientLayout& layout,
            const GradientOptions& options);

  bool finished() const { return search_.finished(); }
  /// Collective. Returns what the next step should use, if that has changed.
  std::optional<protocol::Tuning> end_step();

 private:
  void announce() const;

  std::shared_ptr<Engine> engine_;
  int number_;
  protocol::Autotuner search_;
  Clock::time_point step_began_ = Clock::now();
};

}  // namespace roundel::detail
