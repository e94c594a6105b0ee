// Ends a run that has gone wrong. Every rank must make the same calls with the same values, which
// they all have without a message. Each call throws JobEnded on all ranks, or returns.
#pragma once

#include <cstdint>
#include <string>

#include "data/loader/dataset.hpp"
#include "nn/backend/step_state.hpp"
#include "roundel/context.hpp"
#include "train/config/settings.hpp"
#include "train/metrics/reports.hpp"

namespace roundel::train {

class HealthCheck {
 public:
  HealthCheck(Context& context, const Settings& settings)
      : context_(context), settings_(settings) {}

  /// A step whose loss is not finite is skipped, but a run of such steps will not mend.
  void check_steps(const nn::StepState& state, std::int64_t steps);
  void require_finite(double value, const char* what, std::int64_t steps);
  /// `score` covers at most one pass through `dataset`.
  void check_corruption(const Score& score, const data::Dataset& dataset);

 private:
  [[noreturn]] void end(const std::string& message, int status);

  Context& context_;
  const Settings& settings_;
  bool warned_ = false;
};

}  // namespace roundel::train
