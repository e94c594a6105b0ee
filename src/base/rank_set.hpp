// Sets of ranks, and values with the ranks that have them. Their size follows the number of runs of
// consecutive ranks and of distinct values, so they stay small when they are merged up a tree.
#pragma once

#include <compare>
#include <cstddef>
#include <string>
#include <tuple>
#include <vector>

namespace roundel {

class RankSet {
 public:
  static RankSet of(int rank) { return range(rank, rank + 1); }
  /// It leaves `end` out.
  static RankSet range(int begin, int end);

  bool empty() const { return runs_.empty(); }
  int size() const;
  bool contains(int rank) const;
  /// Returns the rank that has `index` lower ones in the set.
  int at(int index) const;
  std::vector<int> list() const;
  /// Returns the text that describe_ranks() does, in constant memory.
  std::string describe(const std::vector<std::string>& hosts) const;

  void merge(const RankSet& other);
  RankSet without(const RankSet& other) const;
  /// Cuts the set into parts of at most `max_runs` runs, for messages that must be short.
  std::vector<RankSet> split(std::size_t max_runs) const;

  auto fields() { return std::tie(runs_); }
  auto operator<=>(const RankSet&) const = default;

 private:
  struct Run {
    int begin;
    int end;

    auto operator<=>(const Run&) const = default;
  };

  std::vector<Run> runs_;  ///< They ascend, and do not touch.
};

class RankGroups {
 public:
  struct Group {
    std::string value;
    RankSet ranks;

    auto fields() { return std::tie(value, ranks); }
  };

  static RankGroups of(int rank, const std::string& value);

  void add(const std::string& value, const RankSet& ranks);
  void merge(RankGroups other);

  /// They are in the order of their values.
  const std::vector<Group>& groups() const { return groups_; }
  std::vector<Group> by_lowest_rank() const;
  bool contains(const std::string& value) const;
  RankSet ranks() const;

  /// Returns "4 on ranks 0-1, 5 on rank 2 (node12)", or nothing if all ranks have the same value.
  std::string describe_differences(const std::vector<std::string>& hosts) const;
  /// Returns the first value that is not empty, and names the ranks that have it unless all do.
  std::string describe_first_problem(const std::vector<std::string>& hosts) const;

  auto fields() { return std::tie(groups_); }

 private:
  std::vector<Group> groups_;
};

}  // namespace roundel
