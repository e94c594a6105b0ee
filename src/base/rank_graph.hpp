// Which ranks exchange control messages. A rank's neighbours are those at a distance of 2^k in
// either direction, round the end. That is the binomial graph: a rank has under 2 log2(N)
// neighbours, and stays connected until they are all gone. It contains a binomial tree for every
// root, and the partners of MPI's own barrier, so these all share their connections.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace roundel {

/// Returns log2(size), rounded up. No rank of a binomial tree has more children or ancestors.
inline int tree_levels(int size) {
  return static_cast<int>(std::bit_width(static_cast<unsigned>(size - 1)));
}

/// A subtree is a run of consecutive ranks, so merging children in order keeps the order of ranks.
class BinomialTree {
 public:
  explicit BinomialTree(int size, int root = 0) : size_(size), root_(root) {}

  /// The root has none.
  int parent(int rank) const { return rank_at(place_of(rank) & (place_of(rank) - 1)); }
  /// It counts the rank itself.
  int subtree_size(int rank) const {
    const int place = place_of(rank);
    return place == 0 ? size_ : std::min(place & -place, size_ - place);
  }
  std::vector<int> children(int rank) const {
    std::vector<int> found;
    for (std::int64_t step = 1; step < subtree_size(rank); step *= 2) {
      found.push_back(rank_at(place_of(rank) + step));
    }
    return found;
  }

 private:
  int place_of(int rank) const { return rank >= root_ ? rank - root_ : rank - root_ + size_; }
  int rank_at(std::int64_t place) const { return static_cast<int>((place + root_) % size_); }

  int size_;
  int root_;
};

inline bool are_neighbours(int a, int b, int size) {
  const auto distance = static_cast<unsigned>(a > b ? a - b : b - a);
  return distance != 0 && (std::has_single_bit(distance) ||
                           std::has_single_bit(static_cast<unsigned>(size) - distance));
}

/// They are in ascending order.
inline std::vector<int> neighbours_of(int rank, int size) {
  std::vector<int> found;
  for (std::int64_t step = 1; step < size; step *= 2) {
    found.push_back(static_cast<int>((rank + step) % size));
    found.push_back(static_cast<int>((rank - step + size) % size));
  }
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

/// Whether a message that floods the graph from `origin` reaches this rank only through others.
inline bool hears_second_hand(int rank, int origin, int size) {
  return rank != origin && !are_neighbours(rank, origin, size);
}

/// Returns the ranks to which this one passes such a message, the first time that it gets it.
inline std::vector<int> flood_targets(int rank, int origin, int size) {
  std::vector<int> targets = neighbours_of(rank, size);
  if (rank == origin) return targets;
  std::erase_if(targets, [&](int target) { return !hears_second_hand(target, origin, size); });
  return targets;
}

/// A flood takes at most this many hops, even if a rank is dead.
inline int flood_hops(int size) { return (tree_levels(size) + 1) / 2 + 1; }

}  // namespace roundel
