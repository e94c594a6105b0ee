#include "support/simulated_job.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/rank_graph.hpp"
#include "base/wire.hpp"

namespace roundel::testing {
namespace {

constexpr Duration never = Duration::max();
constexpr Duration round_time = std::chrono::microseconds(5);

template <class Code>
auto as_rank(int rank, Code code) {
  struct Restore {
    int before;
    ~Restore() { acting_rank = before; }
  } restore{std::exchange(acting_rank, rank)};
  return code();
}

void count_message(std::vector<Traffic>& traffic, int sender, int receiver, std::size_t bytes) {
  if (traffic.empty()) return;
  as_rank(-1, [&] {
    for (const auto& [rank, peer] : {std::pair{sender, receiver}, std::pair{receiver, sender}}) {
      std::vector<int>& peers = traffic[rank].peers;
      const auto place = std::ranges::lower_bound(peers, peer);
      if (place == peers.end() || *place != peer) peers.insert(place, peer);
      ++traffic[rank].messages;
      traffic[rank].bytes += bytes;
    }
  });
}

/// Merges each rank's message up the tree as Communicator::reduce_object() does, and returns the
/// root's encoded answer.
template <class MessageOf>
std::string ask_root(protocol::RootCoordinator& root, int size, Duration now,
                     std::vector<Traffic>& traffic, MessageOf message_of) {
  const BinomialTree tree(size);
  std::vector<std::string> sent(size);
  for (int rank = size - 1; rank >= 0; --rank) {
    sent[rank] = as_rank(rank, [&] {
      auto message = message_of(rank);
      for (const int child : tree.children(rank)) {
        count_message(traffic, child, rank, sent[child].size());
        message.merge(wire::decode<decltype(message)>(std::exchange(sent[child], {})));
      }
      return rank == 0 ? wire::encode(root.respond(message, now)) : wire::encode(message);
    });
  }
  for (int rank = 1; rank < size; ++rank) {
    count_message(traffic, tree.parent(rank), rank, sent[0].size());
  }
  return sent[0];
}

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
      result.absent.push_back(partial.absent.list());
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
    as_rank(static_cast<int>(ranks.size()),
            [&] { ranks.emplace_back(program, settings.cache_slots); });
  }
  protocol::RootCoordinator root(hosts, settings.limits);
  Simulation result;
  const int size = static_cast<int>(ranks.size());
  result.ranks.resize(size);
  if (settings.counts_costs) result.traffic.resize(size);
  Duration& now = result.elapsed;

  while (!result.ranks[0].finished && result.fatal_error.empty()) {
    if (++result.rounds > settings.max_rounds)
      throw std::runtime_error("the simulated job never ends");
    std::vector<std::uint64_t> combined;
    Duration last_entry = now;
    for (int rank = 0; rank < size; ++rank) {
      const auto words = as_rank(rank, [&] {
        last_entry = std::max(last_entry, ranks[rank].enter(now, settings.heartbeat));
        return ranks[rank].negotiator.contribute();
      });
      if (combined.empty()) combined.assign(words.begin(), words.end());
      if (words.size() != combined.size())
        throw std::runtime_error("response caches have diverged");
      for (std::size_t index = 0; index < words.size(); ++index) combined[index] &= words[index];
    }
    result.deadlocked = last_entry == never;
    if (result.deadlocked) break;
    now = last_entry + round_time;

    std::vector<protocol::RoundResult> rounds(ranks.size());
    bool is_slow = false;
    for (int rank = 0; rank < size; ++rank) {
      is_slow = as_rank(
          rank, [&] { return ranks[rank].negotiator.conclude(combined, now, rounds[rank]); });
    }
    if (is_slow) {
      ++result.slow_rounds;
      std::string bytes = ask_root(root, size, now, result.traffic, [&](int rank) {
        return ranks[rank].negotiator.announce(rank, now);
      });
      if (const auto first = wire::decode<protocol::ResponseList>(bytes); first.is_query) {
        bytes = ask_root(root, size, now, result.traffic, [&](int rank) {
          return ranks[rank].negotiator.answer(rank, first.query);
        });
      }
      const auto responses = wire::decode<protocol::ResponseList>(bytes);
      for (int rank = 0; rank < size; ++rank) {
        as_rank(rank, [&] {
          const auto copy = settings.counts_costs ? std::optional(responses) : std::nullopt;
          ranks[rank].negotiator.apply(copy ? *copy : responses, rounds[rank]);
        });
      }
    }
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      ranks[rank].record(rounds[rank], now, result.ranks[rank]);
    }
    const protocol::Stalls stalls = root.check_for_stalls(now);
    if (stalls.needs_slow_path) ranks[0].negotiator.request_slow_path();
    if (!stalls.warning.empty()) result.warnings.push_back(stalls.warning);
    result.fatal_error = stalls.error;
  }
  return result;
}

ProbeSimulation simulate_probe(const ProbeScenario& scenario) {
  using Inboxes = std::vector<std::vector<std::pair<int, std::string>>>;
  const int size = scenario.size;
  std::vector<protocol::Prober> probers;
  probers.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    probers.emplace_back(rank, size, [&scenario, rank] { return scenario.reply(rank); });
  }
  for (const int origin : scenario.origins) as_rank(origin, [&] { probers[origin].start({}); });

  ProbeSimulation result;
  result.traffic.resize(size);
  Inboxes on_the_way(size);
  const Duration end = protocol::Prober::gathering_time(size) + std::chrono::milliseconds(500);
  for (Duration now{0}; now < end; now += std::chrono::milliseconds(25)) {
    const Inboxes arrived = std::exchange(on_the_way, Inboxes(size));
    for (int rank = 0; rank < size; ++rank) {
      if (scenario.is_silent(rank, now)) continue;
      const protocol::Prober::Packets packets = as_rank(rank, [&] {
        for (const auto& [sender, bytes] : arrived[rank]) {
          probers[rank].handle(sender, wire::decode<protocol::ProbePacket>(bytes), now);
        }
        return probers[rank].take_packets(now);
      });
      for (const auto& [peer, packet] : packets) {
        on_the_way[peer].emplace_back(
            rank, as_rank(rank, [&, &sent = packet] { return wire::encode(sent); }));
        count_message(result.traffic, rank, peer, on_the_way[peer].back().second.size());
      }
    }
  }
  for (int rank = 0; rank < size; ++rank) {
    if (probers[rank].origin() == rank) result.reporters.push_back(rank);
  }
  result.unresponsive = probers[result.reporters.at(0)].unresponsive();
  result.replies = probers[result.reporters.at(0)].replies();
  return result;
}

}  // namespace roundel::testing
