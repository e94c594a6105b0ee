#include "base/rank_set.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "base/text.hpp"

namespace roundel {

RankSet RankSet::range(int begin, int end) {
  RankSet set;
  if (begin < end) set.runs_.push_back({begin, end});
  return set;
}

int RankSet::size() const {
  int count = 0;
  for (const Run& run : runs_) count += run.end - run.begin;
  return count;
}

bool RankSet::contains(int rank) const {
  const auto run = std::ranges::upper_bound(runs_, rank, {}, &Run::end);
  return run != runs_.end() && run->begin <= rank;
}

int RankSet::at(int index) const {
  for (const Run& run : runs_) {
    if (index < run.end - run.begin) return run.begin + index;
    index -= run.end - run.begin;
  }
  throw std::out_of_range("a set has too few ranks");
}

std::vector<int> RankSet::list() const {
  std::vector<int> ranks;
  for (const Run& run : runs_) {
    for (int rank = run.begin; rank < run.end; ++rank) ranks.push_back(rank);
  }
  return ranks;
}

std::string RankSet::describe(const std::vector<std::string>& hosts) const {
  if (size() == 1) return fmt::format("rank {} ({})", at(0), escape_controls(hosts.at(at(0))));
  constexpr std::size_t max_runs = 16;
  std::vector<std::string> shown;
  for (std::size_t index = 0; index < std::min(runs_.size(), +max_runs); ++index) {
    const auto [begin, end] = runs_[index];
    shown.push_back(begin + 1 == end ? std::to_string(begin)
                                     : fmt::format("{}-{}", begin, end - 1));
  }
  std::string text = "ranks " + describe_list(shown, max_runs);
  if (runs_.size() > max_runs) text += fmt::format(", and {} more", runs_.size() - max_runs);

  // The names of a few hosts out of more than this would tell nothing.
  constexpr std::size_t max_hosts = 64;
  std::set<std::string_view> their_hosts;
  for (const Run& run : runs_) {
    for (int rank = run.begin; rank < run.end; ++rank) {
      their_hosts.insert(hosts.at(rank));
      if (their_hosts.size() > max_hosts) return text;
    }
  }
  const auto is_theirs = [&](const std::string& host) { return their_hosts.contains(host); };
  if (std::ranges::all_of(hosts, is_theirs)) return text;
  const std::vector<std::string> names(their_hosts.begin(), their_hosts.end());
  return fmt::format("{} ({})", text, describe_list(names, 4));
}

void RankSet::merge(const RankSet& other) {
  // Sets usually come in the order of their ranks, and the runs so far then stay where they are.
  std::vector<Run> all;
  if (empty() || other.empty() || runs_.back().begin <= other.runs_.front().begin) {
    all = other.runs_;
  } else {
    std::ranges::merge(std::exchange(runs_, {}), other.runs_, std::back_inserter(all));
  }
  for (const Run& run : all) {
    if (runs_.empty() || runs_.back().end < run.begin) runs_.push_back(run);
    runs_.back().end = std::max(runs_.back().end, run.end);
  }
}

RankSet RankSet::without(const RankSet& other) const {
  RankSet rest;
  for (Run run : runs_) {
    auto hole = std::ranges::upper_bound(other.runs_, run.begin, {}, &Run::end);
    for (; hole != other.runs_.end() && hole->begin < run.end; ++hole) {
      if (run.begin < hole->begin) rest.runs_.push_back({run.begin, hole->begin});
      run.begin = hole->end;
    }
    if (run.begin < run.end) rest.runs_.push_back(run);
  }
  return rest;
}

std::vector<RankSet> RankSet::split(std::size_t max_runs) const {
  std::vector<RankSet> parts;
  for (std::size_t index = 0; index < runs_.size(); ++index) {
    if (index % max_runs == 0) parts.emplace_back();
    parts.back().runs_.push_back(runs_[index]);
  }
  return parts;
}

RankGroups RankGroups::of(int rank, const std::string& value) {
  RankGroups one;
  one.add(value, RankSet::of(rank));
  return one;
}

void RankGroups::add(const std::string& value, const RankSet& ranks) {
  if (ranks.empty()) return;
  auto group = std::ranges::lower_bound(groups_, value, {}, &Group::value);
  if (group == groups_.end() || group->value != value) group = groups_.insert(group, {value, {}});
  group->ranks.merge(ranks);
}

void RankGroups::merge(RankGroups other) {
  std::vector<Group> mine = std::exchange(groups_, {});
  auto next = mine.begin();
  for (Group& theirs : other.groups_) {
    while (next != mine.end() && next->value < theirs.value) groups_.push_back(std::move(*next++));
    if (next != mine.end() && next->value == theirs.value) theirs.ranks.merge(next++->ranks);
    groups_.push_back(std::move(theirs));
  }
  std::move(next, mine.end(), std::back_inserter(groups_));
}

std::vector<RankGroups::Group> RankGroups::by_lowest_rank() const {
  std::vector<Group> sorted = groups_;
  std::ranges::sort(sorted, {}, [](const Group& group) { return group.ranks.at(0); });
  return sorted;
}

bool RankGroups::contains(const std::string& value) const {
  return std::ranges::binary_search(groups_, value, {}, &Group::value);
}

RankSet RankGroups::ranks() const {
  RankSet all;
  for (const Group& group : groups_) all.merge(group.ranks);
  return all;
}

std::string RankGroups::describe_differences(const std::vector<std::string>& hosts) const {
  if (groups_.size() < 2) return {};
  constexpr std::size_t max_shown = 8;
  const std::vector<Group> sorted = by_lowest_rank();
  std::vector<std::string> parts(sorted.size());
  for (std::size_t index = 0; index < std::min(parts.size(), +max_shown); ++index) {
    parts[index] = sorted[index].value + " on " + sorted[index].ranks.describe(hosts);
  }
  return describe_list(parts, max_shown);
}

std::string RankGroups::describe_first_problem(const std::vector<std::string>& hosts) const {
  for (const auto& [problem, ranks] : by_lowest_rank()) {
    if (problem.empty()) continue;
    if (groups_.size() == 1) return problem;
    return fmt::format("on {}, {}", ranks.describe(hosts), problem);
  }
  return {};
}

}  // namespace roundel
