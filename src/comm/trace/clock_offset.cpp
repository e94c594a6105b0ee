#include "comm/trace/clock_offset.hpp"

#include <memory>

#include "base/wire.hpp"

namespace roundel {
namespace {

constexpr int clock_round_trips = 8;

void send_time(const Communicator& ranks, int peer) {
  const auto time = std::make_shared<Clock::time_point>(Clock::now());
  Requests requests(ranks.supervisor(), time);
  ranks.swap_with(peer, std::as_bytes(std::span(time.get(), 1)), {}, requests);
  requests.wait();
}

Clock::time_point receive_time(const Communicator& ranks, int peer) {
  const auto time = std::make_shared<Clock::time_point>();
  Requests requests(ranks.supervisor(), time);
  ranks.swap_with(peer, {}, std::as_writable_bytes(std::span(time.get(), 1)), requests);
  requests.wait();
  return *time;
}

ClockOffset ask_for_time(const Communicator& ranks, int peer) {
  ClockOffset best{{}, Duration::max()};
  for (int trip = 0; trip < clock_round_trips; ++trip) {
    const Clock::time_point asked = Clock::now();
    send_time(ranks, peer);
    const Clock::time_point theirs = receive_time(ranks, peer);
    const Duration half = (Clock::now() - asked) / 2;
    if (half < best.error) best = {theirs - (asked + half), half};
  }
  return best;
}

}  // namespace

ClockOffset measure_clock_offset(const Communicator& ranks, const Topology& topology) {
  if (topology.nodes.size() == 1) return {};
  std::vector<ClockOffset> of_node(topology.nodes.size());
  if (ranks.rank() == 0) {
    for (std::size_t node = 1; node < of_node.size(); ++node) {
      of_node[node] = ask_for_time(ranks, topology.nodes[node].front());
    }
  } else if (topology.local_rank == 0) {
    for (int trip = 0; trip < clock_round_trips; ++trip) {
      receive_time(ranks, 0);
      send_time(ranks, 0);
    }
  }
  return wire::decode<std::vector<ClockOffset>>(ranks.broadcast(wire::encode(of_node)))
      .at(topology.node);
}

}  // namespace roundel
