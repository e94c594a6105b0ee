// Simulates a whole job's negotiation or liveness probe in one thread, with made-up time and no
// MPI.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm/protocol/negotiator.hpp"
#include "comm/protocol/prober.hpp"
#include "comm/protocol/root_coordinator.hpp"

namespace roundel::testing {

/// The rank whose code is running, or -1 for the simulator's own. A test can charge memory to it.
inline int acting_rank = -1;

/// What one rank has sent and received.
struct Traffic {
  std::vector<int> peers;
  std::size_t messages = 0;
  std::size_t bytes = 0;
};

/// What a rank's program does next.
struct Action {
  enum class Verb { submit, wait_all, close };
  Verb verb;
  Duration after{0};  ///< Time spent computing first.
  protocol::Request request{};
};

using Program = std::vector<Action>;

struct SimulationSettings {
  std::size_t cache_slots = protocol::Negotiator::max_cache_slots;
  std::optional<Duration> heartbeat;
  protocol::StallLimits limits{std::chrono::seconds(60), std::chrono::minutes(30)};
  bool counts_costs =
      false;  ///< It fills `traffic`, and gives each rank its own copy of a response.
  int max_rounds = 1'000'000;  ///< simulate() throws after this many.
};

struct Simulation {
  struct Rank {
    std::vector<protocol::Request> launched;
    std::map<std::string, std::vector<std::string>> errors;  ///< By name.
    std::vector<std::vector<int>> absent;                    ///< For each launch.
    std::vector<int> last_joined;                            ///< For each join.
    bool finished = false;
  };

  std::vector<Rank> ranks;
  std::vector<Traffic> traffic;  ///< The slow path's. The bits are left to MPI_Iallreduce.
  std::vector<std::string> warnings;
  std::string fatal_error;
  bool deadlocked = false;  ///< A rank that the others need will never enter a round.
  int rounds = 0;
  int slow_rounds = 0;
  Duration elapsed{0};
};

/// As in the engine, a rank fixes its contribution when it enters a round, its program runs on
/// meanwhile, and the round ends when the last rank has entered. Rank r is on host "node<r / 4>".
Simulation simulate(const std::vector<Program>& programs, const SimulationSettings& settings = {});

struct ProbeScenario {
  int size = 1;
  std::vector<int> origins{0};  ///< They start at once.
  /// Whether the rank is dead or frozen at that time.
  std::function<bool(int, Duration)> is_silent = [](int, Duration) { return false; };
  std::function<std::string(int)> reply = [](int) { return "waiting"; };
};

struct ProbeSimulation {
  std::vector<int> reporters;  ///< The ranks that take themselves for the origin in the end.
  RankSet unresponsive;        ///< This and the replies are the first reporter's.
  RankGroups replies;
  std::vector<Traffic> traffic;
};

/// Every hop takes the 25 ms for which a waiting rank may not look. The origin listens for half a
/// second after its direct pings, as in the engine.
ProbeSimulation simulate_probe(const ProbeScenario& scenario);

}  // namespace roundel::testing
