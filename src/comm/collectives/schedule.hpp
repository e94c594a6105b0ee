// Says who sends which bytes to whom in a collective between nodes. These are pure functions, so
// tests run them for any number of nodes.
//
// The nodes form one tree. More than five nodes split into a first and a second half, of which the
// first gets the odd node; five or fewer are a leaf group. Every sum follows that tree: a leaf
// group adds in the order of its nodes, and then the first half's sum is added to the second's.
//
// A reduce-scatter climbs the tree. The m nodes under a branch each hold 1/m of its sum, as one
// interval. A leaf group gets there by a direct exchange. Two halves merge by interleaving their
// nodes, so that each node's new interval lies inside its old one, and it swaps the rest with its
// neighbours in the new order. With seven nodes:
//
//     first half    |    0     |    1     |    2     |    3     |
//     second half   |      4      |       5       |      6      |
//     merged        |  0  |  4  |  1  |   5   |  2  |  6  |  3  |
//
// So a node has at most two peers a level, and one if the halves are equal. For a power of two this
// is recursive halving. An allgather runs the same steps backwards, and an allreduce runs both.
// No node then moves 3% more than the least possible, which is 2 (n - 1) / n of the bytes.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "base/arithmetic.hpp"

namespace roundel {

/// Halves of fewer nodes than three would be loaded unevenly, so this many exchange directly.
constexpr int max_leaf_nodes = 5;

enum class Pattern {
  allreduce,
  /// Recursive doubling: it swaps whole buffers, in half as many steps, and adds in the same tree.
  one_shot_allreduce,
  reduce_scatter,
  allgather,
  scatter,
  gather,
  broadcast,  ///< This is a scatter, followed by an allgather of what a node does not have yet.
};

/// How a buffer is divided among the nodes. Their shares lie in the order of share_index().
struct Shares {
  std::size_t bytes = 0;
  /// Has the offset of each share and then `bytes`, or nothing if the shares are equal.
  std::span<const std::size_t> offsets{};
};

/// Either range may be empty.
struct PeerTransfer {
  int peer = 0;
  Range sent;
  Range received;
};

/// A step starts when the one before has ended.
struct ScheduleStep {
  /// They ascend by peer where they receive the same range. Unused ones are empty.
  std::array<PeerTransfer, max_leaf_nodes - 1> transfers{};
  /// If set, what arrives is added to the node's own bytes, in the order of the nodes.
  bool sums = false;
};

struct Schedule {
  Range input;   ///< The node contributes these bytes.
  Range output;  ///< It ends with the result in these.
  std::vector<ScheduleStep> steps;
};

/// Needs at least two nodes. `root` matters to a scatter, a gather and a broadcast.
Schedule make_schedule(Pattern pattern, int nodes, int node, const Shares& shares, int root = 0);

/// Returns how many shares lie before that of `node`.
int share_index(int nodes, int node);

/// Returns about how many times a node sends the buffer in a one-shot allreduce.
int one_shot_sends(int nodes);

/// Cuts shards of any sizes into chunks of at most `capacity` bytes. A chunk has a slice of every
/// shard, in proportion to its size, so that all links are busy at once. If there are more shards
/// than a chunk has cache lines, they take turns.
class ShardSlicer {
 public:
  /// `order` lists the shards as they are to lie in a chunk. Both must outlive this object.
  ShardSlicer(std::span<const Range> shards, std::span<const int> order, std::size_t capacity);

  std::size_t chunks() const { return chunks_; }

  /// Calls `visit(place in the order, slice)` for each slice of a chunk that is not empty.
  template <class Visit>
  void for_each(std::size_t chunk, Visit visit) const {
    // The cache lines of all shards are dealt to the chunks in turn, which fixes each slice's size.
    const auto dealt = [&](std::size_t lines, std::size_t to_chunks) {
      return lines / chunks_ * to_chunks + std::min(lines % chunks_, to_chunks);
    };
    std::size_t lines = 0;
    Range before;
    for (std::size_t place = 0; place < order_.size(); ++place) {
      const Range shard = shards_[order_[place]];
      lines += divide_up(shard.size(), cache_line);
      const Range after{dealt(lines, chunk), dealt(lines, chunk + 1)};
      const Range slice{
          std::min(shard.begin + (after.begin - before.begin) * cache_line, shard.end),
          std::min(shard.begin + (after.end - before.end) * cache_line, shard.end)};
      if (slice.size() > 0) visit(place, slice);
      before = after;
    }
  }

 private:
  std::span<const Range> shards_;
  std::span<const int> order_;
  std::size_t chunks_ = 0;
};

}  // namespace roundel
