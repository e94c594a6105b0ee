#include "comm/ddp/autotuner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "comm/engine/submission.hpp"

namespace roundel::detail {
namespace {

/// Returns thresholds that each cut the buckets differently, also from the given threshold.
std::vector<std::size_t> thresholds_to_try(const ProcessGroup& group, const GradientBuckets& layout,
                                           const GradientOptions& options) {
  // New buckets would move the ZeRO shards, and the optimizer's state cannot move with them.
  if (group.size() == 1 || options.sharded || group.settings().fixes_fusion_threshold) return {};
  std::vector<std::vector<protocol::Bucket>> cuts{layout.buckets()};
  std::vector<std::size_t> thresholds;
  for (const std::size_t kibibytes : {131072, 32768, 16384, 8192, 4096, 1024, 256}) {
    std::vector<protocol::Bucket> cut = layout.buckets_for(kibibytes << 10);
    if (std::find(cuts.begin(), cuts.end(), cut) != cuts.end()) continue;
    cuts.push_back(std::move(cut));
    thresholds.push_back(kibibytes << 10);
  }
  return thresholds;
}

std::vector<Algorithm> algorithms_to_try(const ProcessGroup& group,
                                         const GradientOptions& options) {
  const bool crosses_nodes =
      (group.topology().nodes.size() > 1 || (group.size() > 1 && !group.options().shared_memory)) &&
      (options.memory == Memory::host || group.gpu_path() != GpuPath::nccl);
  if (!crosses_nodes || options.sharded || group.settings().fixes_algorithm) return {};
  return {group.options().algorithm == Algorithm::direct ? Algorithm::mpi : Algorithm::direct};
}

}  // namespace

Autotuner::Autotuner(Tuning given, std::vector<std::size_t> other_thresholds,
                     std::vector<Algorithm> other_algorithms)
    : thresholds_(std::move(other_thresholds)),
      algorithms_(std::move(other_algorithms)),
      current_(given),
      best_(given),
      finished_(thresholds_.empty() && algorithms_.empty()) {}

void Autotuner::record_step(double seconds) {
  times_.push_back(seconds);
  if (times_.size() < warm_up_steps + timed_steps) return;
  const auto timed = times_.begin() + warm_up_steps;
  std::sort(timed, times_.end());
  const double median = timed[timed_steps / 2];
  times_.clear();

  constexpr double min_gain = 0.98;  // A smaller gain than 2% is noise.
  if (given_seconds_ == 0) {
    given_seconds_ = best_seconds_ = median;
  } else if (median < min_gain * best_seconds_) {
    best_ = current_;
    best_seconds_ = median;
  }
  current_ = best_;
  if (!thresholds_.empty()) {
    current_.fusion_threshold = thresholds_.back();
    thresholds_.pop_back();
  } else if (!algorithms_.empty()) {
    current_.algorithm = algorithms_.back();
    algorithms_.pop_back();
  } else {
    finished_ = true;
  }
}

StepTuner::StepTuner(std::shared_ptr<Engine> engine, const GradientBuckets& layout,
                     const GradientOptions& options)
    : engine_(std::move(engine)),
      number_(layout.number()),
      search_({engine_->group().options().fusion_threshold, engine_->group().options().algorithm},
              thresholds_to_try(engine_->group(), layout, options),
              algorithms_to_try(engine_->group(), options)) {
  if (!finished() || engine_->group().rank() != 0) return;
  const char* reason = "no setting would change this exchange";
  if (engine_->group().settings().fixes_fusion_threshold) {
    reason = "the fusion threshold is kept as it was set, and nothing else is left to try";
  }
  if (options.sharded) reason = "sharded gradients keep their buckets";
  engine_->group().log().write(LogLevel::info, std::string("autotune: ") + reason);
}

std::optional<Tuning> StepTuner::end_step() {
  const ProcessGroup& group = engine_->group();
  std::array<double, 2> sums{1, std::chrono::duration<double>(Clock::now() - step_began_).count()};
  const Tensor tensor(sums);
  run_blocking(engine_, make_allreduce(group, fmt::format("#{}: autotuning", number_), {&tensor, 1},
                                       Reduction::sum));
  step_began_ = Clock::now();
  // A rank that has joined does not see this step, so no rank may count it.
  const auto [ranks, seconds] = sums;
  if (ranks != group.size()) return std::nullopt;

  const Tuning before = search_.current();
  search_.record_step(seconds / ranks);
  if (finished() && group.rank() == 0) {
    group.log().write(
        LogLevel::info,
        fmt::format(
            "autotune: a step takes {:.3g} ms, against {:.3g} ms with the given settings. To "
            "start with this choice, set ROUNDEL_FUSION_THRESHOLD={} ROUNDEL_ALGORITHM={}",
            search_.best_seconds() * 1e3, search_.given_seconds() * 1e3,
            search_.current().fusion_threshold, to_string(search_.current().algorithm)));
  }
  if (search_.current() == before) return std::nullopt;
  return search_.current();
}

}  // namespace roundel::detail
