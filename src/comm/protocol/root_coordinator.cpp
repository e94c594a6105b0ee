#include "comm/protocol/root_coordinator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace roundel::protocol {

RootCoordinator::RootCoordinator(std::vector<std::string> hosts, StallLimits limits)
    : hosts_(std::move(hosts)), limits_(limits), joined_(hosts_.size()), closed_(hosts_.size()) {}

ResponseList RootCoordinator::respond(std::span<const RequestList> lists, Duration now) {
  ResponseList list;
  for (std::size_t rank = 0; rank < lists.size(); ++rank) {
    for (const Announcement& announcement : lists[rank].announcements) {
      add_request(static_cast<int>(rank), announcement, now, list);
    }
    if (lists[rank].closed) {
      closed_[rank] = true;
      if (++closed_count_ == 1) warn_of_close_at_ = now + limits_.warning;
    }
  }
  list.some_closed = closed_count_ > 0;
  list.all_closed = closed_count_ == hosts_.size();
  if (list.some_closed) reject_abandoned(list);
  if (message_table_.contains(join_name)) respond_without_joined(list);
  for (auto& [name, entry] : message_table_) {
    if (!std::exchange(entry.cache_bypassed, true)) list.bypass_cache.push_back(name);
  }
  return list;
}

Stalls RootCoordinator::check_for_stalls(Duration now) {
  if (now < next_stall_check_) return {};
  next_stall_check_ = now + std::chrono::milliseconds(50);

  Stalls stalls;
  bool newly_stalled = false;
  for (const auto& [name, entry] : message_table_) {
    if (name == join_name) continue;  // A join may wait for any amount of training.
    newly_stalled |= !entry.warned && now - entry.since >= limits_.warning;
    if (now - entry.since < limits_.timeout) continue;
    stalls.error = fmt::format("gave up after {} ({}): {}.", describe_duration(limits_.timeout),
                               limits_.timeout_name, describe_stragglers(now));
    return stalls;
  }
  if (newly_stalled) {
    stalls.warning = fmt::format(
        "{}. Every rank must submit each operation; if a rank is only slow, the job "
        "will go on.",
        describe_stragglers(now));
    for (auto& item : message_table_) item.second.warned = true;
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

void RootCoordinator::add_request(int rank, const Announcement& announcement, Duration now,
                                  ResponseList& list) {
  const Request& request = announcement.request;
  const auto position = message_table_.try_emplace(request.name).first;
  Entry& entry = position->second;
  entry.since = std::min(entry.since, now - announcement.age);
  auto variant =
      std::find_if(entry.variants.begin(), entry.variants.end(),
                   [&](const Variant& other) { return other.signature == request.signature; });
  if (variant == entry.variants.end())
    variant = entry.variants.insert(variant, {request.signature, {}});
  variant->ranks.push_back(rank);
  if (request.name == join_name) joined_[rank] = true;
  if (++entry.announced < hosts_.size() || request.name == join_name) return;
  list.responses.push_back(construct_response(request.name, entry));
  message_table_.erase(position);
}

Response RootCoordinator::construct_response(const std::string& name, const Entry& entry) const {
  if (entry.variants.size() > 1) {
    std::vector<const Signature*> of_rank(hosts_.size());
    for (const Variant& variant : entry.variants) {
      for (const int rank : variant.ranks) of_rank[rank] = &variant.signature;
    }
    return {name, describe_mismatch(name, of_rank, hosts_)};
  }
  if (entry.announced == hosts_.size()) return {name, {}};

  const Signature& signature = entry.variants[0].signature;
  std::vector<int> absent = missing_from(entry);
  const bool root_is_absent =
      signature.has_root() && std::binary_search(absent.begin(), absent.end(), signature.root);
  if (root_is_absent || signature.needs_every_rank()) {
    return {name, fmt::format("{} cannot run without {}, which joined. Submit it before or after "
                              "the join.",
                              describe(name, signature.kind),
                              describe_ranks(root_is_absent ? std::vector{signature.root} : absent,
                                             hosts_))};
  }
  return {name, {}, std::move(absent), signature};
}

void RootCoordinator::respond_without_joined(ResponseList& list) {
  std::erase_if(message_table_, [&](const auto& item) {
    if (item.first == join_name || !awaited_by(item.second).empty()) return false;
    list.responses.push_back(construct_response(item.first, item.second));
    return true;
  });
  const Entry& join = message_table_.at(join_name);
  if (join.announced < hosts_.size()) return;
  list.responses.push_back({join_name, {}});
  list.last_joined = join.variants[0].ranks.back();
  joined_.assign(joined_.size(), false);
  message_table_.erase(join_name);
}

void RootCoordinator::reject_abandoned(ResponseList& list) {
  std::erase_if(message_table_, [&](const auto& item) {
    const auto& [name, entry] = item;
    std::vector<int> gone = missing_from(entry);
    std::erase_if(gone, [&](int rank) { return !closed_[rank]; });
    if (gone.empty()) return false;
    list.responses.push_back(
        {name,
         fmt::format("{} cannot finish: {} closed without submitting it. Check that every rank "
                     "runs the same number of steps.",
                     describe(name, entry.variants[0].signature.kind),
                     describe_ranks(gone, hosts_))});
    if (name == join_name) joined_.assign(joined_.size(), false);
    return true;
  });
}

std::vector<int> RootCoordinator::missing_from(const Entry& entry) const {
  std::vector<bool> announced(hosts_.size());
  for (const Variant& variant : entry.variants) {
    for (const int rank : variant.ranks) announced[rank] = true;
  }
  std::vector<int> missing;
  for (std::size_t rank = 0; rank < announced.size(); ++rank) {
    if (!announced[rank]) missing.push_back(static_cast<int>(rank));
  }
  return missing;
}

std::vector<int> RootCoordinator::awaited_by(const Entry& entry) const {
  std::vector<int> awaited = missing_from(entry);
  std::erase_if(awaited, [&](int rank) { return joined_[rank]; });
  return awaited;
}

std::string RootCoordinator::describe_stragglers(Duration now) const {
  struct Group {
    std::vector<std::string> operations;
    Duration longest{0};
  };
  std::map<std::vector<int>, Group> by_missing_ranks;
  for (const auto& [name, entry] : message_table_) {
    if (name == join_name) continue;
    Group& group = by_missing_ranks[awaited_by(entry)];
    group.operations.push_back(describe(name, entry.variants[0].signature.kind));
    group.longest = std::max(group.longest, now - entry.since);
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
