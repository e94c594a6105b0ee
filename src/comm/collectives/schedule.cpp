#include "comm/collectives/schedule.hpp"

#include <utility>

namespace roundel {
namespace {

/// The consecutive nodes under one branch of the tree.
struct Branch {
  int first = 0;
  int size = 0;

  bool is_leaf() const { return size <= max_leaf_nodes; }
  bool contains(int node) const { return node >= first && node < first + size; }
  Branch half(int which) const {
    const int larger = (size + 1) / 2;
    return which == 0 ? Branch{first, larger} : Branch{first + larger, size - larger};
  }
  int half_with(int node) const { return half(0).contains(node) ? 0 : 1; }

  /// These two convert between a node and the index of its interval.
  int index_of(int node) const {
    return is_leaf() ? node - first : 2 * half(half_with(node)).index_of(node) + half_with(node);
  }
  int node_at(int index) const {
    return is_leaf() ? first + index : half(index % 2).node_at(index / 2);
  }
};

/// Plans one node's part of a collective.
class Planner {
 public:
  Planner(Pattern pattern, int nodes, int node, const Shares& shares, int root)
      : pattern_(pattern), nodes_(nodes), node_(node), shares_(shares), root_(root) {}

  /// Appends the steps for the levels up to `branch`. Those of `down` run in reverse order.
  void climb(Branch branch, std::vector<ScheduleStep>& up, std::vector<ScheduleStep>& down) const {
    if (!branch.is_leaf()) climb(branch.half(branch.half_with(node_)), up, down);
    const Level level = branch.is_leaf() ? exchange_in_leaf(branch) : merge_halves(branch);
    ScheduleStep forward = level.step;
    ScheduleStep backward = level.step;
    for (std::size_t index = 0; index < forward.transfers.size(); ++index) {
      restrict_to_root(forward.transfers[index], backward.transfers[index], level.own,
                       level.of_peers[index]);
      std::swap(backward.transfers[index].sent, backward.transfers[index].received);
    }
    forward.sums = pattern_ != Pattern::scatter && pattern_ != Pattern::broadcast;
    if (pattern_ != Pattern::allgather && pattern_ != Pattern::gather) up.push_back(forward);
    if (pattern_ == Pattern::allreduce || pattern_ == Pattern::broadcast ||
        pattern_ == Pattern::allgather || pattern_ == Pattern::gather) {
      down.push_back(backward);
    }
  }

  /// Returns interval `index` of `count`.
  Range interval(int index, int count) const { return {cut(index, count), cut(index + 1, count)}; }

 private:
  /// A step of the reduce-scatter, and whose terms this node and each peer have added up before it.
  struct Level {
    ScheduleStep step;
    Branch own;
    std::array<Branch, max_leaf_nodes - 1> of_peers{};
  };

  /// Maps a fraction to an offset. That never descends, so nested fractions give nested ranges. A
  /// cut is a whole number of cache lines into a share, so it splits no element.
  std::size_t cut(std::size_t numerator, std::size_t denominator) const {
    if (numerator == denominator) return shares_.bytes;
    Range within{0, shares_.bytes};
    if (!shares_.offsets.empty()) {
      const std::size_t share = numerator * nodes_ / denominator;
      within = {shares_.offsets[share], shares_.offsets[share + 1]};
      numerator = numerator * nodes_ % denominator;
    }
    return within.begin + within.size() * numerator / denominator / cache_line * cache_line;
  }

  Level exchange_in_leaf(Branch leaf) const {
    Level level{{}, {node_, 1}};
    const auto part_of = [&](int node) {
      return pattern_ == Pattern::one_shot_allreduce ? interval(0, 1)
                                                     : interval(leaf.index_of(node), leaf.size);
    };
    std::size_t used = 0;
    for (int peer = leaf.first; leaf.contains(peer); ++peer) {
      if (peer == node_) continue;
      level.of_peers[used] = {peer, 1};
      level.step.transfers[used++] = {peer, part_of(peer), part_of(node_)};
    }
    return level;
  }

  Level merge_halves(Branch branch) const {
    const int index = branch.index_of(node_);
    const Branch other = branch.half(1 - index % 2);
    Level level{{}, branch.half(index % 2), {other, other}};
    PeerTransfer& left = level.step.transfers[0];
    PeerTransfer& right = level.step.transfers[1];
    if (index > 0) left.peer = branch.node_at(index - 1);
    if (index + 1 < branch.size) right.peer = branch.node_at(index + 1);

    if (pattern_ == Pattern::one_shot_allreduce) {
      // Neighbours swap in pairs, and an odd last node listens to the one before it.
      const Range all = interval(0, 1);
      const bool is_odd_one = index % 2 == 0 && index + 1 == branch.size;
      if (index % 2 == 1) left.sent = all;
      if (index % 2 == 1 || is_odd_one) left.received = all;
      if (index % 2 == 0 && !is_odd_one) right.sent = right.received = all;
      if (index % 2 == 1 && index + 2 == branch.size) right.sent = all;
      return level;
    }
    const Range held = interval(index / 2, level.own.size);
    const Range kept = interval(index, branch.size);
    const std::size_t between_neighbours = cut((index + 1) / 2, other.size);
    left.sent = {held.begin, kept.begin};
    left.received = {kept.begin, between_neighbours};
    right.sent = {kept.end, held.end};
    right.received = {between_neighbours, kept.end};
    return level;
  }

  /// A scatter is a reduce-scatter of the root's terms alone, and a gather is its reverse. On the
  /// way back, a broadcast needs just the transfers that its scatter has left out.
  void restrict_to_root(PeerTransfer& forward, PeerTransfer& backward, Branch own,
                        Branch of_peer) const {
    const bool broadcasts = pattern_ == Pattern::broadcast;
    if (!broadcasts && pattern_ != Pattern::scatter && pattern_ != Pattern::gather) return;
    if (!own.contains(root_)) forward.sent = {};
    if (!of_peer.contains(root_)) forward.received = {};
    if (own.contains(root_) == broadcasts) backward.sent = {};
    if (of_peer.contains(root_) == broadcasts) backward.received = {};
  }

  Pattern pattern_;
  int nodes_;
  int node_;
  Shares shares_;
  int root_;
};

}  // namespace

Schedule make_schedule(Pattern pattern, int nodes, int node, const Shares& shares, int root) {
  const Planner planner(pattern, nodes, node, shares, root);
  const Range all{0, shares.bytes};
  const Range own = planner.interval(share_index(nodes, node), nodes);
  const Range all_on_root = node == root ? all : Range{};
  Schedule schedule{all, all, {}};
  if (pattern == Pattern::allgather || pattern == Pattern::gather) schedule.input = own;
  if (pattern == Pattern::scatter || pattern == Pattern::broadcast) schedule.input = all_on_root;
  if (pattern == Pattern::reduce_scatter || pattern == Pattern::scatter) schedule.output = own;
  if (pattern == Pattern::gather) schedule.output = all_on_root;

  std::vector<ScheduleStep> down;
  planner.climb({0, nodes}, schedule.steps, down);
  schedule.steps.insert(schedule.steps.end(), down.rbegin(), down.rend());
  return schedule;
}

int share_index(int nodes, int node) { return Branch{0, nodes}.index_of(node); }

int one_shot_sends(int nodes) {
  const Branch all{0, nodes};
  return all.is_leaf() ? nodes - 1 : 1 + one_shot_sends(all.half(0).size);
}

ShardSlicer::ShardSlicer(std::span<const Range> shards, std::span<const int> order,
                         std::size_t capacity)
    : shards_(shards), order_(order) {
  std::size_t lines = 0;
  for (const Range shard : shards) lines += divide_up(shard.size(), cache_line);
  chunks_ = divide_up(lines, capacity / cache_line);
}

}  // namespace roundel
