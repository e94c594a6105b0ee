#include "comm/protocol/arbiter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace roundel::protocol {

Arbiter::Arbiter(std::vector<std::string> hosts, StallLimits limits)
    : hosts_(std::move(hosts)), limits_(limits), joined_(hosts_.size()), closed_(hosts_.size()) {}

Ruling Arbiter::review(std::span<const Report> reports, Duration now) {
  Ruling ruling;
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    for (const Announcement& announcement : reports[rank].announcements) {
      hear(static_cast<int>(rank), announcement, now, ruling);
    }
    if (reports[rank].closed) {
      closed_[rank] = true;
      if (++closed_count_ == 1) warn_of_close_at_ = now + limits_.warning;
    }
  }
  ruling.some_closed = closed_count_ > 0;
  ruling.all_closed = closed_count_ == hosts_.size();
  if (ruling.some_closed) reject_abandoned(ruling);
  if (cases_.contains(join_name)) settle_around_joined(ruling);
  for (auto& [name, open] : cases_) {
    if (!std::exchange(open.recalled, true)) ruling.recalls.push_back(name);
  }
  return ruling;
}

Stalls Arbiter::find_stalls(Duration now) {
  if (now < next_stall_check_) return {};
  next_stall_check_ = now + std::chrono::milliseconds(50);

  Stalls stalls;
  bool newly_stalled = false;
  for (const auto& [name, open] : cases_) {
    if (name == join_name) continue;  // The others may have any amount of data left.
    newly_stalled |= !open.warned && now - open.since >= limits_.warning;
    if (now - open.since < limits_.timeout) continue;
    stalls.error = fmt::format("gave up after {} ({}): {}.", describe_duration(limits_.timeout),
                               limits_.timeout_name, describe_open_cases(now));
    return stalls;
  }
  if (newly_stalled) {
    stalls.warning = fmt::format(
        "{}. Every rank must submit each operation; if a rank is only slow, the job "
        "will go on.",
        describe_open_cases(now));
    for (auto& entry : cases_) entry.second.warned = true;
  } else if (warn_of_close_at_ && now >= *warn_of_close_at_ && closed_count_ < hosts_.size()) {
    // No timeout follows: a rank that nobody needs any more may take as long as it likes.
    warn_of_close_at_.reset();
    std::vector<int> open_ranks;
    for (std::size_t rank = 0; rank < closed_.size(); ++rank) {
      if (!closed_[rank]) open_ranks.push_back(static_cast<int>(rank));
    }
    stalls.warning =
        fmt::format("the other ranks have waited {} for {} to close",
                    describe_duration(limits_.warning), describe_ranks(open_ranks, hosts_));
  }
  return stalls;
}

void Arbiter::hear(int rank, const Announcement& announcement, Duration now, Ruling& ruling) {
  const Request& request = announcement.request;
  const auto entry = cases_.try_emplace(request.name).first;
  Case& open = entry->second;
  open.since = std::min(open.since, now - announcement.age);
  auto camp = std::find_if(open.camps.begin(), open.camps.end(),
                           [&](const Camp& other) { return other.signature == request.signature; });
  if (camp == open.camps.end()) camp = open.camps.insert(camp, {request.signature, {}});
  camp->ranks.push_back(rank);
  if (request.name == join_name) joined_[rank] = true;
  if (++open.heard < hosts_.size() || request.name == join_name) return;
  ruling.verdicts.push_back(judge(request.name, open));
  cases_.erase(entry);
}

Verdict Arbiter::judge(const std::string& name, const Case& open) const {
  if (open.camps.size() > 1) {
    std::vector<const Signature*> of_rank(hosts_.size());
    for (const Camp& camp : open.camps) {
      for (const int rank : camp.ranks) of_rank[rank] = &camp.signature;
    }
    return {name, describe_mismatch(name, of_rank, hosts_)};
  }
  if (open.heard == hosts_.size()) return {name, {}};

  const Signature& signature = open.camps[0].signature;
  std::vector<int> absent = missing_from(open);
  const bool root_is_absent = signature.kind == Kind::broadcast &&
                              std::binary_search(absent.begin(), absent.end(), signature.root);
  if (root_is_absent || signature.needs_every_rank()) {
    return {name, fmt::format("{} cannot run without {}, which joined. Submit it before or after "
                              "the join.",
                              describe(name, signature.kind),
                              describe_ranks(root_is_absent ? std::vector{signature.root} : absent,
                                             hosts_))};
  }
  return {name, {}, std::move(absent), signature};
}

void Arbiter::settle_around_joined(Ruling& ruling) {
  std::erase_if(cases_, [&](const auto& entry) {
    if (entry.first == join_name || !awaited_by(entry.second).empty()) return false;
    ruling.verdicts.push_back(judge(entry.first, entry.second));
    return true;
  });
  const Case& join = cases_.at(join_name);
  if (join.heard < hosts_.size()) return;
  ruling.verdicts.push_back({join_name, {}});
  ruling.last_joined = join.camps[0].ranks.back();
  joined_.assign(joined_.size(), false);
  cases_.erase(join_name);
}

void Arbiter::reject_abandoned(Ruling& ruling) {
  for (auto entry = cases_.begin(); entry != cases_.end();) {
    std::vector<int> gone = missing_from(entry->second);
    std::erase_if(gone, [&](int rank) { return !closed_[rank]; });
    if (gone.empty()) {
      ++entry;
      continue;
    }
    ruling.verdicts.push_back(
        {entry->first,
         fmt::format("{} cannot finish: {} closed without submitting it. Check that every rank "
                     "runs the same number of steps.",
                     describe(entry->first, entry->second.camps[0].signature.kind),
                     describe_ranks(gone, hosts_))});
    if (entry->first == join_name) joined_.assign(joined_.size(), false);
    entry = cases_.erase(entry);
  }
}

std::vector<int> Arbiter::missing_from(const Case& open) const {
  std::vector<bool> heard(hosts_.size());
  for (const Camp& camp : open.camps) {
    for (const int rank : camp.ranks) heard[rank] = true;
  }
  std::vector<int> missing;
  for (std::size_t rank = 0; rank < heard.size(); ++rank) {
    if (!heard[rank]) missing.push_back(static_cast<int>(rank));
  }
  return missing;
}

std::vector<int> Arbiter::awaited_by(const Case& open) const {
  std::vector<int> awaited = missing_from(open);
  std::erase_if(awaited, [&](int rank) { return joined_[rank]; });
  return awaited;
}

std::string Arbiter::describe_open_cases(Duration now) const {
  struct Group {
    std::vector<std::string> operations;
    Duration longest{0};
  };
  std::map<std::vector<int>, Group> by_missing_ranks;
  for (const auto& [name, open] : cases_) {
    if (name == join_name) continue;
    Group& group = by_missing_ranks[awaited_by(open)];
    group.operations.push_back(describe(name, open.camps[0].signature.kind));
    group.longest = std::max(group.longest, now - open.since);
  }
  std::vector<std::string> parts;
  parts.reserve(by_missing_ranks.size());
  for (const auto& [missing, group] : by_missing_ranks) {
    parts.push_back(fmt::format("waited {} for {} to submit {}", describe_duration(group.longest),
                                describe_ranks(missing, hosts_), describe_list(group.operations)));
  }
  return describe_list(parts, 8, "; ");
}

}  // namespace roundel::protocol
