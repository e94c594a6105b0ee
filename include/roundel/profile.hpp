// Where the time of a training step goes on each rank, and what limits the job. See
// docs/diagnosis.md.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "roundel/context.hpp"
#include "roundel/export.hpp"

namespace roundel {

enum class StepPhase : std::uint8_t {
  data,
  compute,
  exchange,  ///< Blocked on other ranks. The profiler tells the wait for a late one from the rest.
  update,
  other,  ///< Part of the step's wall time, but of none of those.
  pause,  ///< No part of training, such as validation or a checkpoint. It is left out.
};

/// Seconds a step.
struct PhaseTimes {
  double data = 0;
  double compute = 0;
  double exchange = 0;  ///< What computation did not hide.
  double wait = 0;      ///< For the slowest rank.
  double update = 0;

  double total() const { return data + compute + exchange + wait + update; }
};

/// Of the steps after the warm-up, or of the warm-up if there were no others.
struct RankFigures {
  std::int64_t steps = 0;
  PhaseTimes mean;
  /// The mean without the slowest twentieth of the steps, so that a hiccup decides no verdict.
  PhaseTimes steady;
  double wall = 0;      ///< Mean seconds a step, with StepPhase::other.
  double bytes = 0;     ///< Exchanged in a step.
  double transfer = 0;  ///< Seconds a step in transfers, hidden or not. On a GPU, in queuing them.
  double core_share = 1;  ///< As Context::core_share().
  double busy_cores = 0;  ///< The process's processor time over wall time.
};

struct JobFigures {
  std::vector<RankFigures> ranks;
  std::vector<std::string> hosts;  ///< By rank.
  int nodes = 1;
  bool on_gpus = false;
  std::string binding_hint;  ///< As Context::binding_hint().
};

enum class Limit : std::uint8_t { none, unknown, slow_rank, loader, link, small_batch, cores };

/// The enumerator's name.
ROUNDEL_API const char* to_string(Limit limit);

struct Verdict {
  Limit limit = Limit::unknown;
  std::string text;        ///< What limits the job's speed, and what to change.
  std::vector<int> ranks;  ///< The slow ones, or those that want for data or cores.
};

/// How a user of your program makes each change that a verdict may advise, such as a flag. The
/// verdict puts the text in brackets, unless it is empty. A change that is std::nullopt, because it
/// is in use already or does not apply, is not advised.
struct Remedies {
  std::optional<std::string> decode_less = "";
  std::optional<std::string> send_less = "by compressing gradients";
  std::optional<std::string> send_less_often = "by accumulating gradients";
  std::optional<std::string> larger_batch = "";
  std::optional<std::string> shard_optimizer = "by sharding the optimizer";
};

/// A pure function. Throws UsageError unless there are ranks, each with a host.
ROUNDEL_API Verdict judge(const JobFigures& figures);
/// `run_queue_wait` is empty, or has for each rank the share of wall time for which its training
/// thread was ready to run but had no core. It tells a rank that is starved from one that sleeps.
ROUNDEL_API Verdict judge(const JobFigures& figures, const Remedies& remedies,
                          const std::vector<double>& run_queue_wait = {});

struct Profile {
  JobFigures figures;
  Verdict verdict;
};

/// Takes constant memory, and sends nothing until gather(). For one thread at a time. The context
/// must outlive it.
class ROUNDEL_API StepProfiler {
 public:
  static constexpr int default_warm_up_steps = 3;

  explicit StepProfiler(Context& context, int warm_up_steps = default_warm_up_steps);
  StepProfiler(StepProfiler&& other) noexcept;
  StepProfiler& operator=(StepProfiler&& other) noexcept;
  ~StepProfiler();

  /// Gives `phase` the time since the last such call, on the timeline too. A phase may recur in a
  /// step, but all ranks should end the same exchanges in it.
  void end_phase(StepPhase phase);
  /// Instead of that, for time that was measured otherwise, as by events on a GPU.
  void add(StepPhase phase, double seconds);
  void end_step();
  /// For a step that is reported late. `traffic` is what it added to the context's statistics.
  void end_step(const Statistics& traffic);

  /// Every rank must call this, and all get the same. Steps may go on afterwards.
  Profile gather();
  Profile gather(const Remedies& remedies);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace roundel
