#include "comm/ddp/step_tuner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "comm/engine/submission.hpp"

namespace roundel::detail {
namespace {

/// Those that cut the buckets differently from the given one and from each other.
std::vector<std::size_t> thresholds_to_try(const Job& job, const GradientLayout& layout,
                                           const GradientOptions& options) {
  // Shards follow the buckets, and an optimizer's state cannot follow them.
  if (job.size() == 1 || options.sharded || job.settings().fixes_fusion_threshold) return {};
  std::vector<std::vector<protocol::Bucket>> cuts{layout.buckets()};
  std::vector<std::size_t> thresholds;
  for (const std::size_t kibibytes : {131072, 32768, 16384, 8192, 4096, 1024, 256}) {
    std::vector<protocol::Bucket> cut = layout.plan_for(kibibytes << 10).buckets;
    if (std::find(cuts.begin(), cuts.end(), cut) != cuts.end()) continue;
    cuts.push_back(std::move(cut));
    thresholds.push_back(kibibytes << 10);
  }
  return thresholds;
}

std::vector<Algorithm> algorithms_to_try(const Job& job, const GradientOptions& options) {
  const bool uses_lanes =
      (job.topology().nodes.size() > 1 || (job.size() > 1 && !job.options().shared_memory)) &&
      (options.memory == Memory::host || job.gpu_path() != GpuPath::nccl);
  if (!uses_lanes || options.sharded || job.settings().fixes_algorithm) return {};
  return {job.options().algorithm == Algorithm::direct ? Algorithm::mpi : Algorithm::direct};
}

}  // namespace

StepTuner::StepTuner(std::shared_ptr<Engine> engine, const GradientLayout& layout,
                     const GradientOptions& options)
    : engine_(std::move(engine)),
      number_(layout.number()),
      search_({engine_->job().options().fusion_threshold, engine_->job().options().algorithm},
              thresholds_to_try(engine_->job(), layout, options),
              algorithms_to_try(engine_->job(), options)) {
  if (!finished() || engine_->job().rank() != 0) return;
  const char* reason = "no setting would change this exchange";
  if (engine_->job().settings().fixes_fusion_threshold) {
    reason = "the fusion threshold is kept as it was set, and nothing else is left to try";
  }
  if (options.sharded) reason = "sharded gradients keep their buckets";
  engine_->job().log().write(LogLevel::info, std::string("autotune: ") + reason);
}

std::optional<protocol::Tuning> StepTuner::end_step() {
  const Job& job = engine_->job();
  std::array<double, 2> sums{1, std::chrono::duration<double>(Clock::now() - step_began_).count()};
  const Tensor tensor(sums);
  const OperationPointer operation =
      make_allreduce(job, fmt::format("#{}: autotuning", number_), {&tensor, 1}, Reduction::sum);
  engine_->submit(operation, Engine::Start::at_wait);
  Work(engine_, operation).wait();
  step_began_ = Clock::now();
  // A rank that has joined does not see this step, so no rank may count it.
  const auto [ranks, seconds] = sums;
  if (ranks != job.size()) return std::nullopt;

  const protocol::Tuning before = search_.current();
  search_.note_step(seconds / ranks);
  if (finished() && job.rank() == 0) announce();
  if (search_.current() == before) return std::nullopt;
  return search_.current();
}

void StepTuner::announce() const {
  engine_->job().log().write(
      LogLevel::info,
      fmt::format("autotune: a step takes {:.3g} ms, against {:.3g} ms with the given settings. To "
                  "start with this choice, set ROUNDEL_FUSION_THRESHOLD={} ROUNDEL_ALGORITHM={}",
                  search_.best_seconds() * 1e3, search_.given_seconds() * 1e3,
                  search_.current().fusion_threshold, to_string(search_.current().algorithm)));
}

}  // namespace roundel::detail
