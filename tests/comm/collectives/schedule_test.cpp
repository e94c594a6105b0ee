// Runs the schedules of all nodes in one process. A value is a hash of the sum that made it, so two
// values are equal only if the same terms were added in the same tree.
#include "comm/collectives/schedule.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <set>

namespace roundel::testing {
namespace {

using Sum = std::uint64_t;
constexpr Sum unset = 0;

Sum term_of(int node) { return node + 1; }
Sum added(Sum left, Sum right) {
  const Sum mixed = (left * 0x9e3779b97f4a7c15U + std::rotl(right, 23)) * 0xd6e8feb86659fd93U;
  return mixed ^ (mixed >> 29);
}

/// The tree that the manual promises.
Sum sum_of_nodes(int first, int count) {
  if (count > 5) {
    const int half = (count + 1) / 2;
    return added(sum_of_nodes(first, half), sum_of_nodes(first + half, count - half));
  }
  return count == 1 ? term_of(first)
                    : added(sum_of_nodes(first, count - 1), term_of(first + count - 1));
}

Sum added_in_order(const std::map<int, Sum>& of_node) {
  Sum sum = unset;
  for (const auto& [node, term] : of_node) sum = sum == unset ? term : added(sum, term);
  return sum;
}

bool holds(Range range, std::size_t byte) { return byte >= range.begin && byte < range.end; }

/// Follows some bytes of the buffer. Messages between two nodes arrive in order, as in MPI.
class SimulatedNodes {
 public:
  SimulatedNodes(Pattern pattern, int nodes, const Shares& shares, int root,
                 std::vector<std::size_t> bytes)
      : bytes_(std::move(bytes)), nodes_(nodes) {
    for (int node = 0; node < nodes; ++node) {
      nodes_[node].schedule = make_schedule(pattern, nodes, node, shares, root);
      for (const std::size_t byte : bytes_) {
        nodes_[node].values.push_back(holds(nodes_[node].schedule.input, byte) ? term_of(node)
                                                                               : unset);
      }
    }
    for (int node = 0; node < nodes; ++node) send(node);
    for (bool moved = true; moved;) {
      moved = false;
      for (int node = 0; node < nodes; ++node) moved |= receive(node);
    }
  }

  /// `result(byte)` is what a node must end with, and `wants(node, byte)` says whether it must.
  template <class Result, class Wants>
  void check(Result result, Wants wants) const {
    for (int node = 0; node < static_cast<int>(nodes_.size()); ++node) {
      const Node& state = nodes_[node];
      ASSERT_EQ(state.step, state.schedule.steps.size()) << "node " << node << " is stuck";
      for (const auto& [peer, queue] : state.inbox) ASSERT_TRUE(queue.empty()) << peer;
      for (std::size_t index = 0; index < bytes_.size(); ++index) {
        const std::size_t byte = bytes_[index];
        const bool has = holds(state.schedule.output, byte);
        ASSERT_TRUE(has == wants(node, byte) && (!has || state.values[index] == result(byte)))
            << "byte " << byte << " of node " << node << " of " << nodes_.size();
      }
    }
  }

 private:
  struct Message {
    Range range;
    std::vector<Sum> values;
  };
  struct Node {
    Schedule schedule;
    std::size_t step = 0;
    std::vector<Sum> values;
    std::map<int, std::deque<Message>> inbox;
  };

  void send(int node) {
    const Node& state = nodes_[node];
    if (state.step == state.schedule.steps.size()) return;
    for (const auto& [peer, sent, received] : state.schedule.steps[state.step].transfers) {
      if (sent.size() > 0) nodes_[peer].inbox[node].push_back({sent, state.values});
    }
  }

  bool receive(int node) {
    Node& state = nodes_[node];
    if (state.step == state.schedule.steps.size()) return false;
    const ScheduleStep& step = state.schedule.steps[state.step];
    for (const auto& [peer, sent, received] : step.transfers) {
      if (received.size() > 0 && state.inbox[peer].empty()) return false;
    }
    std::map<int, Message> messages;
    for (const auto& [peer, sent, received] : step.transfers) {
      if (received.size() == 0) continue;
      messages[peer] = std::move(state.inbox[peer].front());
      state.inbox[peer].pop_front();
      EXPECT_EQ(messages[peer].range, received);
    }
    for (std::size_t index = 0; index < bytes_.size(); ++index) {
      std::map<int, Sum> terms;
      for (const auto& [peer, message] : messages) {
        if (holds(message.range, bytes_[index])) terms[peer] = message.values[index];
      }
      if (terms.empty()) continue;
      if (step.sums) terms[node] = state.values[index];
      state.values[index] = added_in_order(terms);
    }
    ++state.step;
    send(node);
    return true;
  }

  std::vector<std::size_t> bytes_;
  std::vector<Node> nodes_;
};

TEST(Schedule, EveryPatternGivesEachNodeItsResultInOneTree) {
  std::mt19937 random(1);
  for (const int nodes : {2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 17, 21, 23, 31, 43, 64, 97}) {
    // The shares are uneven, and many are empty or end inside a cache line.
    std::vector<std::size_t> offsets{0};
    std::vector<int> node_of_share(nodes);
    for (int node = 0; node < nodes; ++node) {
      offsets.push_back(offsets.back() + (node % 3 == 1 ? 0 : 4 + 4 * (random() % 300)));
      node_of_share.at(share_index(nodes, node)) = node;
    }
    const Shares uneven{offsets.back(), offsets};
    std::vector<std::size_t> bytes{0, uneven.bytes - 1};
    while (bytes.size() < 24) bytes.push_back(random() % uneven.bytes);
    const int root = static_cast<int>(random() % nodes);
    const auto run = [&](Pattern pattern, const Shares& shares) {
      return SimulatedNodes(pattern, nodes, shares, root, bytes);
    };

    const auto owner = [&](std::size_t byte) {
      return node_of_share[std::ranges::upper_bound(offsets, byte) - offsets.begin() - 1];
    };
    const auto sum = [all = sum_of_nodes(0, nodes)](std::size_t) { return all; };
    const auto owners_term = [&](std::size_t byte) { return term_of(owner(byte)); };
    const auto roots_term = [&](std::size_t) { return term_of(root); };
    const auto everywhere = [](int, std::size_t) { return true; };
    const auto on_owner = [&](int node, std::size_t byte) { return node == owner(byte); };
    run(Pattern::allreduce, {uneven.bytes}).check(sum, everywhere);
    run(Pattern::one_shot_allreduce, {uneven.bytes}).check(sum, everywhere);
    run(Pattern::reduce_scatter, uneven).check(sum, on_owner);
    run(Pattern::allgather, uneven).check(owners_term, everywhere);
    run(Pattern::broadcast, {uneven.bytes}).check(roots_term, everywhere);
    run(Pattern::scatter, uneven).check(roots_term, on_owner);
    run(Pattern::gather, uneven).check(owners_term, [&](int node, auto) { return node == root; });
  }
}

constexpr std::size_t large_buffer = std::size_t{1} << 30;

TEST(Schedule, ThousandsOfNodesAllGetTheSameSum) {
  for (const int nodes : {4096, 4099}) {
    SimulatedNodes(Pattern::allreduce, nodes, {large_buffer}, 0, {0, 700'000'001})
        .check([sum = sum_of_nodes(0, nodes)](std::size_t) { return sum; },
               [](int, std::size_t) { return true; });
  }
}

/// Traces a byte of a reduce-scatter back from `node`, up to where that sends it to `receiver`.
Sum traced_sum(int nodes, int node, std::size_t byte, int receiver) {
  Sum sum = term_of(node);
  for (const ScheduleStep& step :
       make_schedule(Pattern::reduce_scatter, nodes, node, {large_buffer}).steps) {
    std::map<int, Sum> terms{{node, sum}};
    for (const auto& [peer, sent, received] : step.transfers) {
      if (holds(sent, byte)) return peer == receiver ? sum : unset;
      if (holds(received, byte)) terms[peer] = traced_sum(nodes, peer, byte, node);
    }
    sum = added_in_order(terms);
  }
  return sum;
}

TEST(Schedule, TensOfThousandsOfNodesAddInTheSameTree) {
  for (const auto& [nodes, owner] : {std::pair{65536, 12345}, {40961, 0}, {40961, 40960}}) {
    const Range share = make_schedule(Pattern::reduce_scatter, nodes, owner, {large_buffer}).output;
    EXPECT_EQ(traced_sum(nodes, owner, share.begin, -1), sum_of_nodes(0, nodes)) << nodes;
  }
}

struct NodeCosts {
  NodeCosts(Pattern pattern, int nodes, int node, std::size_t bytes) {
    for (const ScheduleStep& step : make_schedule(pattern, nodes, node, {bytes}).steps) {
      ++steps;
      for (const PeerTransfer& transfer : step.transfers) {
        if (transfer.sent.size() + transfer.received.size() > 0) peers.insert(transfer.peer);
        messages += transfer.sent.size() > 0 ? 1 : 0;
        sent += transfer.sent.size();
        received += transfer.received.size();
        buffered += step.sums ? transfer.received.size() : 0;
      }
    }
  }

  std::set<int> peers;
  std::size_t steps = 0, messages = 0, sent = 0, received = 0, buffered = 0;
};

TEST(Schedule, CostsGrowWithTheLogarithmAndBytesStayNearTheLeast) {
  std::vector<int> counts(69);
  std::iota(counts.begin(), counts.end(), 2);
  counts.insert(counts.end(), {769, 4096, 4099, 4608, 27600, 32769, 49153, 65521, 65536});
  for (const int nodes : counts) {
    const std::size_t levels = std::bit_width(static_cast<unsigned>(nodes - 1));
    const double least = 2.0 * (nodes - 1) / nodes * large_buffer;
    for (int node = 0; node < nodes; node += nodes / 100 + 1) {
      SCOPED_TRACE(std::to_string(node) + " of " + std::to_string(nodes));
      const NodeCosts costs(Pattern::allreduce, nodes, node, large_buffer);
      ASSERT_LE(costs.steps, 2 * levels);
      ASSERT_LE(costs.peers.size(),
                std::has_single_bit(static_cast<unsigned>(nodes)) ? levels + 1 : 2 * levels);
      ASSERT_LE(costs.messages, 2 * costs.peers.size());
      ASSERT_LE(std::max(costs.sent, costs.received), 1.03 * least);
      ASSERT_LE(costs.buffered, 1.06 * large_buffer);

      const NodeCosts broadcast(Pattern::broadcast, nodes, node, large_buffer);
      ASSERT_LE(broadcast.sent, 1.03 * least);
      ASSERT_EQ(broadcast.received, node == 0 ? 0 : large_buffer);
      ASSERT_LE(NodeCosts(Pattern::one_shot_allreduce, nodes, node, 4).messages, 2 * levels);
      ASSERT_LE(NodeCosts(Pattern::gather, nodes, node, large_buffer).peers.size(), 2 * levels);
    }
  }
}

TEST(Schedule, PeersAmongSixtyFourNodesAreThoseOfTheControlTreesAndOneMore) {
  const std::set<int> peers{37 ^ 1, 37 ^ 2, 37 ^ 3, 37 ^ 4, 37 ^ 8, 37 ^ 16, 37 ^ 32};
  EXPECT_EQ(NodeCosts(Pattern::allreduce, 64, 37, 1 << 20).peers, peers);
}

TEST(Schedule, SlicesFillTheirChunksAndCoverEveryShardAtAnyNumberOfRanks) {
  constexpr std::size_t capacity = std::size_t{2} << 20;
  for (const auto& [ranks, usual, first] :
       {std::tuple{3, 3'000'004, 0}, {65536, 132, 132}, {4096, 0, 20'000'000}}) {
    std::vector<Range> shards{{0, static_cast<std::size_t>(first)}};
    for (int rank = 1; rank < ranks; ++rank) {
      shards.push_back({shards.back().end, shards.back().end + usual});
    }
    std::vector<int> order(ranks);
    std::iota(order.rbegin(), order.rend(), 0);
    const ShardSlicer slicer(shards, order, capacity);
    EXPECT_LE(slicer.chunks(), divide_up(shards.back().end + ranks * cache_line, capacity));

    std::vector<Range> left = shards;
    for (std::size_t chunk = 0; chunk < slicer.chunks(); ++chunk) {
      std::size_t bytes = 0;
      slicer.for_each(chunk, [&](std::size_t place, Range slice) {
        if (slice.begin == left[order[place]].begin) left[order[place]].begin = slice.end;
        bytes += slice.size();
      });
      EXPECT_LE(bytes, capacity);
    }
    EXPECT_EQ(std::ranges::max(left, {}, &Range::size).size(), 0) << ranks;
  }
}

}  // namespace
}  // namespace roundel::testing
