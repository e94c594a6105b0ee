// Bottleneck analysis: names what limits a job's speed. Each candidate (cores, loader, straggler,
// link, batch size) gets the fraction of a step that curing it would save, and the largest that is
// worth a remark is reported.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "base/map_each.hpp"
#include "base/text.hpp"
#include "roundel/errors.hpp"
#include "roundel/profile.hpp"

namespace roundel {
namespace {

constexpr std::int64_t min_steps = 10;
/// Equal ranks differ by a tenth on a busy machine, so a smaller share of a step means nothing.
constexpr double notable_share = 0.15;
/// Every step has an exchange and an update, so they must cost more to be worth a remark.
constexpr double notable_fixed_share = 0.3;
/// A shorter exchange is the latency of any network, which sending less would not cure.
constexpr double min_link_seconds = 1e-3;
/// A thread that sleeps between short bursts of work queues for a while at each wake-up, too.
constexpr double notable_run_queue_wait = 0.3;
/// A process that keeps this much of its cores busy is not being denied them.
constexpr double full_use_of_cores = 0.7;

struct Candidate {
  double share = 0;  ///< The fraction of a step that it costs.
  Verdict verdict = {};
};

std::string in_ms(double seconds) {
  return fmt::format("{:.{}f} ms", 1e3 * seconds, seconds < 1e-3 ? 2 : 1);
}

/// Returns `change` with the program's way to make it, or nothing if it is not to be advised.
std::string advice_to(const std::string& change, const std::optional<std::string>& remedy) {
  if (!remedy) return "";
  return remedy->empty() ? change : fmt::format("{} ({})", change, *remedy);
}

/// Returns a sentence, with a space before it, that offers the alternatives that are not empty.
std::string one_of(std::vector<std::string> alternatives) {
  std::erase(alternatives, "");
  std::string sentence;
  for (const std::string& alternative : alternatives) {
    if (!sentence.empty()) sentence += &alternative == &alternatives.back() ? ", or " : ", ";
    sentence += alternative;
  }
  if (sentence.empty()) return "";
  sentence[0] = static_cast<char>(std::toupper(sentence[0]));
  return " " + sentence + ".";
}

double work_of(const RankFigures& rank) { return rank.steady.compute + rank.steady.update; }

class BottleneckAnalysis {
 public:
  BottleneckAnalysis(const JobFigures& job, const Remedies& remedies,
                     const std::vector<double>& run_queue_wait)
      : job_(job),
        remedies_(remedies),
        run_queue_wait_(run_queue_wait),
        step_(mean_of_ranks([](const RankFigures& rank) { return rank.steady.total(); })) {}

  Verdict run() const {
    const auto steps =
        static_cast<std::int64_t>(min_of([](const auto& rank) { return rank.steps; }));
    if (steps < min_steps || !(step_ > 0)) {
      return {
          Limit::unknown,
          fmt::format(
              "Too few steps were timed to judge the speed: {} after the warm-up. Run at least {}.",
              step_ > 0 ? steps : 0, min_steps),
          {}};
    }
    Candidate worst;
    for (const Candidate& candidate :
         {starvation(), cores(), loader(), straggler(), link(), small_batch()}) {
      if (candidate.share > worst.share) worst = candidate;
    }
    if (worst.share > 0) return worst.verdict;
    // What more cores would save is not known, so anything that was measured comes first.
    if (!job_.binding_hint.empty() && !job_.on_gpus && use_of_cores() >= full_use_of_cores) {
      return {Limit::cores, "Too few cores: " + job_.binding_hint + ".", {}};
    }
    return {Limit::none, describe_no_bottleneck(), {}};
  }

 private:
  template <class Measure>
  std::vector<double> sorted(Measure measure) const {
    std::vector<double> values = map_each(
        job_.ranks, [&](const RankFigures& rank) { return static_cast<double>(measure(rank)); });
    std::sort(values.begin(), values.end());
    return values;
  }
  template <class Measure>
  double min_of(Measure measure) const {
    return sorted(measure).front();
  }
  template <class Measure>
  double max_of(Measure measure) const {
    return sorted(measure).back();
  }
  template <class Measure>
  double mean_of_ranks(Measure measure) const {
    const std::vector<double> values = sorted(measure);
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  }
  double mean_phase(double PhaseTimes::*phase) const {
    return mean_of_ranks([&](const RankFigures& rank) { return rank.steady.*phase; });
  }
  template <class Test>
  std::vector<int> ranks_where(Test test) const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < job_.ranks.size(); ++rank) {
      if (test(job_.ranks[rank])) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }
  std::string percent(double seconds) const {
    return fmt::format("{:.0f}%", 100 * seconds / step_);
  }
  double fewest_cores() const {
    return min_of([](const RankFigures& rank) { return rank.core_share; });
  }
  /// Returns how much of their share the ranks with the fewest cores keep busy, from 0 to 1.
  double use_of_cores() const {
    const double share = fewest_cores();
    const std::vector<int> ranks =
        ranks_where([&](const RankFigures& rank) { return rank.core_share <= share; });
    double busy = 0;
    for (const int rank : ranks) busy += job_.ranks[rank].busy_cores;
    return std::min(busy / (share * static_cast<double>(ranks.size())), 1.0);
  }
  bool link_is_suspect() const {
    return job_.nodes > 1 && mean_phase(&PhaseTimes::exchange) >= min_link_seconds;
  }

  /// A rank that polls a GPU competes for a core, which costs nothing unless its loader is behind.
  bool gpus_are_fed() const {
    return job_.on_gpus && mean_phase(&PhaseTimes::data) < notable_share * step_;
  }

  /// Finds ranks whose affinity masks give them cores, but that get little time on them.
  Candidate starvation() const {
    if (gpus_are_fed()) return {};
    std::vector<int> ranks;
    const double shared_use = use_of_cores();
    int worst = -1;
    for (int rank = 0; rank < std::ssize(run_queue_wait_); ++rank) {
      const RankFigures& figures = job_.ranks[rank];
      // Ranks that share cores queue behind each other, so they are measured together.
      const double use =
          figures.core_share < 1 ? shared_use : figures.busy_cores / figures.core_share;
      if (run_queue_wait_[rank] < notable_run_queue_wait || use >= full_use_of_cores) continue;
      ranks.push_back(rank);
      if (worst < 0 || run_queue_wait_[rank] > run_queue_wait_[worst]) worst = rank;
    }
    if (worst < 0) return {};
    const double lost = run_queue_wait_[worst];
    // A rank that mostly queues for a core is slow in every phase, so this outranks all causes.
    return {
        lost >= 0.5 ? 1 : lost,
        {Limit::cores,
         fmt::format("Too little processor time: {} got {}{:.0f}% of a core, and waited for one "
                     "{:.0f}% of the time. Look for other programs there, or for a CPU quota "
                     "on the job.",
                     describe_ranks(ranks, job_.hosts), ranks.size() > 1 ? "as little as " : "",
                     100 * job_.ranks[worst].busy_cores, 100 * lost),
         ranks}};
  }

  Candidate cores() const {
    const double share = fewest_cores();
    if (share >= 1) return {};
    const double lost = (1 - share) * use_of_cores();
    if (lost < notable_share || gpus_are_fed()) return {};
    const auto ranks = ranks_where([](const RankFigures& rank) { return rank.core_share < 1; });
    const std::string advice = job_.binding_hint.empty()
                                   ? "Run no more ranks on a host than it has cores"
                                   : "Also, " + job_.binding_hint;
    // Ranks that take turns on busy cores wait in every phase, so this cause outranks all others.
    return {use_of_cores() >= 0.8 ? 1 : lost,
            {Limit::cores,
             fmt::format("Too few cores: {} must take turns, with as little as {:.2g} of a core a "
                         "rank. {}.",
                         describe_ranks(ranks, job_.hosts), share, advice),
             ranks}};
  }

  Candidate loader() const {
    const double saved =
        max_of([](const RankFigures& rank) { return rank.steady.data + work_of(rank); }) -
        max_of(work_of);
    if (saved < notable_share * step_) return {};
    const double longest = max_of([](const RankFigures& rank) { return rank.steady.data; });
    const auto ranks =
        ranks_where([&](const RankFigures& rank) { return rank.steady.data >= longest / 2; });
    const bool all = ranks.size() == job_.ranks.size();
    return {
        saved / step_,
        {Limit::loader,
         fmt::format("The loader is too slow{}: a step waits up to {} for data, {} of its time.{}",
                     all ? "" : " on " + describe_ranks(ranks, job_.hosts), in_ms(longest),
                     percent(longest),
                     all ? one_of({"put the data on a local disk",
                                   advice_to("make it cheaper to decode", remedies_.decode_less),
                                   "give each rank more cores"})
                         : " Check the disk, the file server and the free cores there, and then on "
                           "the other ranks, whose loaders catch up while they wait."),
         ranks}};
  }

  Candidate straggler() const {
    const std::vector<double> work = sorted(work_of);
    const double median = work[(work.size() - 1) / 2];
    const double excess = work.back() - median;
    // A rank that shares its core may take twice as long as one that happens not to.
    const double ratio = fewest_cores() < 1 ? 2 : 1.25;
    if (excess < notable_share * step_ || work.back() < ratio * median) return {};
    const auto ranks =
        ranks_where([&](const RankFigures& rank) { return work_of(rank) >= median + excess / 2; });
    return {
        excess / step_,
        {Limit::slow_rank,
         fmt::format("The others wait for {}, which {} {} a step against their {}, and so {} of "
                     "the time is lost. Look there for another process, fewer cores, a throttled "
                     "processor or a larger share of the batch, or leave {} out.",
                     describe_ranks(ranks, job_.hosts),
                     ranks.size() == 1 ? "computes for" : "compute for up to", in_ms(work.back()),
                     in_ms(median), percent(excess), ranks.size() == 1 ? "it" : "them"),
         ranks}};
  }

  Candidate link() const {
    const double exposed = mean_phase(&PhaseTimes::exchange);
    if (!link_is_suspect() || exposed < notable_share * step_) return {};
    const double bytes = mean_of_ranks([](const RankFigures& rank) { return rank.bytes; });
    // Take the shortest time, since a transfer may include a wait for another rank.
    const double busy =
        std::max(min_of([](const RankFigures& rank) { return rank.transfer; }), exposed);
    const double rate = 1e-6 * bytes / busy;
    return {
        exposed / step_,
        {Limit::link,
         fmt::format("The link between hosts is too slow: a step exchanges {:.2f} MB at {}{:.{}f} "
                     "MB/s, and computation fails to hide {} of that, {} of the step.{}",
                     1e-6 * bytes, job_.on_gpus ? "no more than " : "", rate, rate < 100 ? 1 : 0,
                     in_ms(exposed), percent(exposed),
                     one_of({advice_to("send less", remedies_.send_less),
                             advice_to("send less often", remedies_.send_less_often),
                             "use a faster network"})),
         {}}};
  }

  Candidate small_batch() const {
    const double exchange = link_is_suspect() ? 0 : mean_phase(&PhaseTimes::exchange);
    // A slow rank's update is not the batch's fault.
    const double update = min_of([](const RankFigures& rank) { return rank.steady.update; });
    if (exchange + update < notable_fixed_share * step_) return {};
    const bool shard = update > exchange && job_.ranks.size() > 1;
    return {
        (exchange + update) / step_,
        {Limit::small_batch,
         fmt::format("The batch is too small: the exchange takes {} of a step and the update {}, "
                     "whatever its size.{}",
                     percent(exchange), percent(update),
                     one_of({advice_to("use a larger batch", remedies_.larger_batch),
                             shard ? advice_to("split the update among the ranks",
                                               remedies_.shard_optimizer)
                                   : ""})),
         {}}};
  }

  std::string describe_no_bottleneck() const {
    const std::string computing = percent(mean_phase(&PhaseTimes::compute));
    const double waiting = min_of([](const RankFigures& rank) { return rank.steady.wait; });
    if (waiting >= notable_share * step_) {
      return fmt::format(
          "Nothing stands out as a limit on speed: {} of a step is computation. The ranks wait {} "
          "of it for each other in turn, which a larger batch or quieter hosts would even out.",
          computing, percent(waiting));
    }
    const double busy = mean_of_ranks([](const RankFigures& rank) { return rank.busy_cores; });
    const double needed = std::min(fewest_cores(), 1.0) * mean_of_ranks(work_of) / step_;
    if (!job_.on_gpus && busy < needed / 2) {
      return fmt::format(
          "Nothing stands out in the phases, and {} of a step is computation, but a rank used only "
          "{:.0f}% of a core, so its speed is set by something that it sleeps on. If that is a "
          "device, there is nothing to change. Otherwise look for swapping, or for whatever "
          "pauses the process or its virtual machine.",
          computing, 100 * busy);
    }
    return fmt::format(
        "Nothing stands out as a limit on speed: {} of a step is computation, and there is "
        "nothing to change in how the job is run.",
        computing);
  }

  const JobFigures& job_;
  const Remedies& remedies_;
  const std::vector<double>& run_queue_wait_;
  double step_;
};

}  // namespace

const char* to_string(Limit limit) {
  constexpr std::array names{"none", "unknown",     "slow_rank", "loader",
                             "link", "small_batch", "cores"};
  return names.at(static_cast<std::size_t>(limit));
}

Verdict judge(const JobFigures& figures) { return find_bottleneck(figures); }

Verdict find_bottleneck(const JobFigures& figures, const Remedies& remedies,
                        const std::vector<double>& run_queue_wait) {
  if (figures.ranks.empty() || figures.hosts.size() != figures.ranks.size()) {
    throw UsageError(
        fmt::format("a verdict needs ranks with a host each, not {} ranks and {} hosts",
                    figures.ranks.size(), figures.hosts.size()));
  }
  if (!run_queue_wait.empty() && run_queue_wait.size() != figures.ranks.size()) {
    throw UsageError(fmt::format("run_queue_wait has {} values for {} ranks", run_queue_wait.size(),
                                 figures.ranks.size()));
  }
  return BottleneckAnalysis(figures, remedies, run_queue_wait).run();
}

}  // namespace roundel
