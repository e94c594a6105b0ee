// The step profiler measures where each rank's training steps spend their time, and names the job's
// bottleneck. See docs/scaling.md.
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
  exchange,  ///< Time blocked on other ranks. Waiting for a straggler is counted apart.
  update,
  other,  ///< Part of the step's wall time, but of none of the phases above.
  pause,  ///< Not training, such as validation or a checkpoint. It is left out.
};

/// The seconds that a step spends in each phase.
struct PhaseTimes {
  double data = 0;
  double compute = 0;
  double exchange = 0;  ///< Communication that computation did not hide.
  double wait = 0;      ///< Time spent waiting for the slowest rank.
  double update = 0;

  double total() const { return data + compute + exchange + wait + update; }
};

/// One rank's figures for the steps after the warm-up, or for the warm-up if there were no others.
struct RankFigures {
  std::int64_t steps = 0;
  PhaseTimes mean;
  /// The mean without the slowest twentieth of the steps, so that a hiccup decides no verdict.
  PhaseTimes steady;
  double wall = 0;      ///< Mean seconds a step, with StepPhase::other.
  double bytes = 0;     ///< The bytes exchanged in a step.
  double transfer = 0;  ///< Seconds a step in transfers, hidden or not. On a GPU, in queuing them.
  double core_share = 1;  ///< As Context::core_share().
  double busy_cores = 0;  ///< The process's processor time over wall time.
};

struct JobFigures {
  std::vector<RankFigures> ranks;
  std::vector<std::string> hosts;  ///< Each rank's host.
  int nodes = 1;
  bool on_gpus = false;
  std::string binding_hint;  ///< As Context::binding_hint().
};

enum class Limit : std::uint8_t { none, unknown, slow_rank, loader, link, small_batch, cores };

/// Returns the enumerator's name.
ROUNDEL_API const char* to_string(Limit limit);

struct Verdict {
  Limit limit = Limit::unknown;
  std::string text;        ///< What limits the job's speed, and what to change.
  std::vector<int> ranks;  ///< The stragglers, or the ranks that lack data or cores.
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

/// Throws UsageError unless there are ranks, each with a host. `run_queue_wait` is empty, or has
/// for each rank the share of wall time for which its training thread was ready to run but had no
/// core. It tells a rank that is starved from one that sleeps.
ROUNDEL_API Verdict find_bottleneck(const JobFigures& figures, const Remedies& remedies = {},
                                    const std::vector<double>& run_queue_wait = {});
/// The name in release 0.1.0.
ROUNDEL_API Verdict judge(const JobFigures& figures);

struct Profile {
  JobFigures figures;
  Verdict verdict;
};

/// The profiler takes constant memory, and sends nothing until gather(). One thread at a time may
/// use it, and the context must outlive it.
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
  /// Replaces end_phase() for time that was measured otherwise, as by events on a GPU.
  void add(StepPhase phase, double seconds);
  void end_step();
  /// Ends a step that is reported late. `traffic` is what it added to the context's statistics.
  void end_step(const Statistics& traffic);

  /// Every rank must call this, and all get the same profile. Steps may go on afterwards.
  Profile gather();
  Profile gather(const Remedies& remedies);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace roundel
