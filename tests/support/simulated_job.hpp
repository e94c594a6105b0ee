// Simulates a whole job's negotiation in one thread, with made-up time and no MPI.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm/protocol/negotiator.hpp"
#include "comm/protocol/root_coordinator.hpp"

namespace roundel::testing {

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

}  // namespace roundel::testing
