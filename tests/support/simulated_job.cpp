#include "support/simulated_job.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/wire.hpp"

namespace roundel::testing {
namespace {

constexpr Duration never = Duration::max();
constexpr Duration round_time = std::chrono::microseconds(5);

class SimulatedRank {
 public:
  SimulatedRank(const Program& program, std::size_t cache_slots)
      : negotiator(cache_slots), program_(program) {}

  /// Runs the program up to the moment that the rank enters the next round, and returns it.
  Duration enter(Duration round_end, std::optional<Duration> heartbeat) {
    run_until(round_end);
    const std::optional<Duration> pause = negotiator.pause() ? negotiator.pause() : heartbeat;
    const Duration entry = std::min(pause ? round_end + *pause : never, next_call());
    if (entry != never) run_until(entry);
    return entry;
  }

  void record(const protocol::RoundResult& round, Duration now, Simulation::Rank& result) {
    for (const protocol::RequestId id : round.launches) {
      result.launched.push_back(program_[id].request);
      result.absent.emplace_back();
    }
    std::size_t ended = round.launches.size() + round.rejections.size();
    for (const protocol::PartialLaunch& partial : round.partial_launches) {
      result.launched.push_back(partial.request);
      result.absent.push_back(partial.absent);
      if (partial.id) ++ended;
    }
    if (round.ended_join) {
      result.last_joined.push_back(round.last_joined);
      ++ended;
    }
    for (const protocol::Rejection& rejection : round.rejections) {
      result.errors[program_[rejection.id].request.name].push_back(rejection.error);
    }
    in_flight_ -= ended;
    if (ended > 0) last_end_ = now;
    result.finished = negotiator.finished();
  }

  protocol::Negotiator negotiator;

 private:
  /// When the program next submits or closes, as far as that is known.
  Duration next_call() {
    for (; next_ < program_.size() && program_[next_].verb == Action::Verb::wait_all; ++next_) {
      if (in_flight_ > 0) return never;
      clock_ = std::max(clock_ + program_[next_].after, last_end_);
    }
    return next_ < program_.size() ? clock_ + program_[next_].after : never;
  }

  void run_until(Duration limit) {
    for (Duration when = next_call(); when <= limit; when = next_call()) {
      clock_ = when;
      if (program_[next_].verb == Action::Verb::close) {
        negotiator.close();
      } else {
        negotiator.submit(next_, program_[next_].request, clock_);
        ++in_flight_;
      }
      ++next_;
    }
  }

  const Program& program_;
  std::size_t next_ = 0;
  std::size_t in_flight_ = 0;
  Duration clock_{0};
  Duration last_end_{0};
};

}  // namespace

Simulation simulate(const std::vector<Program>& programs, const SimulationSettings& settings) {
  std::vector<SimulatedRank> ranks;
  std::vector<std::string> hosts;
  ranks.reserve(programs.size());
  for (const Program& program : programs) {
    hosts.push_back("node" + std::to_string(ranks.size() / 4));
    ranks.emplace_back(program, settings.cache_slots);
  }
  protocol::RootCoordinator root(hosts, settings.limits);
  Simulation result;
  result.ranks.resize(ranks.size());
  Duration& now = result.elapsed;

  while (!result.ranks[0].finished && result.fatal_error.empty()) {
    if (++result.rounds > settings.max_rounds)
      throw std::runtime_error("the simulated job never ends");
    std::vector<std::uint64_t> combined;
    Duration last_entry = now;
    for (SimulatedRank& rank : ranks) {
      last_entry = std::max(last_entry, rank.enter(now, settings.heartbeat));
      const auto words = rank.negotiator.contribute();
      if (combined.empty()) combined.assign(words.begin(), words.end());
      if (words.size() != combined.size())
        throw std::runtime_error("response caches have diverged");
      for (std::size_t index = 0; index < words.size(); ++index) combined[index] &= words[index];
    }
    result.deadlocked = last_entry == never;
    if (result.deadlocked) break;
    now = last_entry + round_time;

    std::vector<protocol::RoundResult> rounds(ranks.size());
    std::vector<protocol::RequestList> requests;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      if (!ranks[rank].negotiator.conclude(combined, now, rounds[rank])) continue;
      requests.push_back(
          wire::decode<protocol::RequestList>(wire::encode(ranks[rank].negotiator.announce(now))));
    }
    if (!requests.empty()) {
      ++result.slow_rounds;
      const auto responses =
          wire::decode<protocol::ResponseList>(wire::encode(root.respond(requests, now)));
      for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        ranks[rank].negotiator.apply(responses, rounds[rank]);
      }
    }
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      ranks[rank].record(rounds[rank], now, result.ranks[rank]);
    }
    const protocol::Stalls stalls = root.check_for_stalls(now);
    if (!stalls.warning.empty()) result.warnings.push_back(stalls.warning);
    result.fatal_error = stalls.error;
  }
  return result;
}

}  // namespace roundel::testing
