#include "comm/protocol/root_coordinator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "base/wire.hpp"

namespace roundel::protocol {

RootCoordinator::RootCoordinator(const std::vector<std::string>& hosts, StallLimits limits)
    : hosts_(hosts), size_(static_cast<int>(hosts.size())), limits_(limits) {}

ResponseList RootCoordinator::respond(const RequestList& requests, Duration now) {
  for (const Announcement& announcement : requests.announcements) add(announcement, now);
  if (closed_ == 0 && requests.closed > 0) warn_of_close_at_ = now + limits_.warning;
  closed_ += requests.closed;

  for (const auto& [name, entry] : message_table_) {
    if (needs_ranks(name, entry)) query_.push_back(name);
  }
  if (query_.empty() && !stalls_.needs_slow_path) return respond(QueryReply{}, now);
  // Whoever is missing from a name may have joined.
  if (message_table_.contains(join_name) && std::ranges::count(query_, join_name) == 0) {
    query_.push_back(join_name);
  }
  ResponseList list;
  list.is_query = true;
  list.query = query_;
  return list;
}

ResponseList RootCoordinator::respond(const QueryReply& reply, Duration now) {
  wire::require(reply.announced.size() == query_.size());
  for (std::size_t index = 0; index < query_.size(); ++index) {
    message_table_.at(query_[index]).announced = &reply.announced[index];
  }
  if (!query_.empty()) respond_to_mismatches();
  if (closed_ > 0) reject_abandoned(reply.closed);
  if (message_table_.contains(join_name)) respond_without_joined();
  if (std::exchange(stalls_.needs_slow_path, false)) describe_stall(reply.closed, now);
  for (auto& [name, entry] : message_table_) {
    if (!std::exchange(entry.cache_bypassed, true)) list_.bypass_cache.push_back(name);
    entry.announced = nullptr;
  }
  query_.clear();
  list_.some_closed = closed_ > 0;
  list_.all_closed = closed_ == size_;
  return std::exchange(list_, {});
}

Stalls RootCoordinator::check_for_stalls(Duration now) {
  if (!stalls_.warning.empty() || !stalls_.error.empty()) return std::exchange(stalls_, {});
  if (now < next_stall_check_) return {};
  next_stall_check_ = now + std::chrono::milliseconds(50);
  stalls_.needs_slow_path |= find_stall(now) != Stall::none;
  return stalls_;
}

void RootCoordinator::add(const Announcement& announcement, Duration now) {
  const std::string& name = announcement.request.name;
  const auto [position, is_new] = message_table_.try_emplace(name, Entry{announcement});
  Entry& entry = position->second;
  if (!is_new) entry.total.merge(announcement);
  entry.since = std::min(entry.since, now - announcement.age);
  if (entry.total.ranks < size_) return;
  if (name == join_name) {
    entry.total.highest_rank = announcement.highest_rank;  // This is the rank that joined last.
  } else if (!entry.total.differs) {
    list_.responses.push_back({name, {}});
    message_table_.erase(position);
  }
}

bool RootCoordinator::needs_ranks(const std::string& name, const Entry& entry) const {
  if (closed_ > 0 || stalls_.needs_slow_path) return true;
  if (name == join_name) return false;
  const auto join = message_table_.find(join_name);
  const int joined = join == message_table_.end() ? 0 : join->second.total.ranks;
  return entry.total.ranks + joined >= size_;
}

Response RootCoordinator::construct_response(const std::string& name, const Entry& entry) const {
  if (entry.total.differs) {
    std::vector<Variant> variants;
    for (const auto& [signature, ranks] : entry.announced->by_lowest_rank()) {
      variants.push_back({wire::decode<Signature>(signature), ranks});
    }
    return {name, describe_mismatch(name, variants, hosts_)};
  }
  const Signature& signature = entry.total.request.signature;
  RankSet absent = missing_from(entry);
  const bool root_is_absent = signature.has_root() && absent.contains(signature.root);
  if (root_is_absent || signature.needs_every_rank()) {
    return {name,
            fmt::format("{} cannot run without {}, which joined. Submit it before or after "
                        "the join.",
                        describe(name, signature.kind),
                        (root_is_absent ? RankSet::of(signature.root) : absent).describe(hosts_))};
  }
  return {name, {}, std::move(absent), signature};
}

void RootCoordinator::respond_to_mismatches() {
  std::erase_if(message_table_, [&](const auto& item) {
    if (item.first == join_name || item.second.total.ranks < size_) return false;
    list_.responses.push_back(construct_response(item.first, item.second));
    return true;
  });
}

void RootCoordinator::respond_without_joined() {
  std::erase_if(message_table_, [&](const auto& item) {
    const auto& [name, entry] = item;
    if (name == join_name || entry.announced == nullptr || !awaited_by(entry).empty()) return false;
    list_.responses.push_back(construct_response(name, entry));
    return true;
  });
  const Announcement& join = message_table_.at(join_name).total;
  if (join.ranks < size_) return;
  list_.responses.push_back({join_name, {}});
  list_.last_joined = join.highest_rank;
  message_table_.erase(join_name);
}

void RootCoordinator::reject_abandoned(const RankSet& closed) {
  std::erase_if(message_table_, [&](const auto& item) {
    const auto& [name, entry] = item;
    const RankSet gone = closed.without(entry.announced->ranks());
    if (gone.empty()) return false;
    list_.responses.push_back(
        {name,
         fmt::format("{} cannot finish: {} closed without submitting it. Check that every rank "
                     "runs the same number of steps.",
                     describe(entry.total.request), gone.describe(hosts_))});
    return true;
  });
}

RankSet RootCoordinator::missing_from(const Entry& entry) const {
  return RankSet::range(0, size_).without(entry.announced->ranks());
}

RankSet RootCoordinator::awaited_by(const Entry& entry) const {
  const auto join = message_table_.find(join_name);
  if (join == message_table_.end()) return missing_from(entry);
  return missing_from(entry).without(join->second.announced->ranks());
}

RootCoordinator::Stall RootCoordinator::find_stall(Duration now) const {
  const bool close_is_late = warn_of_close_at_ && now >= *warn_of_close_at_ && closed_ < size_;
  Stall stall = close_is_late ? Stall::late_close : Stall::none;
  for (const auto& [name, entry] : message_table_) {
    if (name == join_name) continue;  // A join may wait for any amount of training.
    if (now - entry.since >= limits_.timeout) return Stall::timeout;
    if (!entry.warned && now - entry.since >= limits_.warning) stall = Stall::warning;
  }
  return stall;
}

// The stragglers may have arrived since the stall was found.
void RootCoordinator::describe_stall(const RankSet& closed, Duration now) {
  const Stall stall = find_stall(now);
  if (stall == Stall::timeout) {
    stalls_.error = fmt::format("gave up after {} ({}): {}.", describe_duration(limits_.timeout),
                                limits_.timeout_name, describe_stragglers(now));
  } else if (stall == Stall::warning) {
    stalls_.warning = fmt::format(
        "{}. Every rank must submit each operation; if a rank is only slow, the job "
        "will go on.",
        describe_stragglers(now));
    for (auto& item : message_table_) item.second.warned = true;
  } else if (stall == Stall::late_close) {
    // No timeout follows: a rank that nobody needs any more may take as long as it likes.
    warn_of_close_at_.reset();
    stalls_.warning = fmt::format("the other ranks have waited {} for {} to close",
                                  describe_duration(limits_.warning),
                                  RankSet::range(0, size_).without(closed).describe(hosts_));
  }
}

std::string RootCoordinator::describe_stragglers(Duration now) const {
  struct Group {
    std::vector<std::string> operations;
    Duration longest{0};
  };
  std::map<RankSet, Group> by_missing_ranks;
  for (const auto& [name, entry] : message_table_) {
    if (name == join_name) continue;
    Group& group = by_missing_ranks[awaited_by(entry)];
    group.operations.push_back(describe(entry.total.request));
    group.longest = std::max(group.longest, now - entry.since);
  }
  std::vector<std::string> parts;
  parts.reserve(by_missing_ranks.size());
  for (const auto& [missing, group] : by_missing_ranks) {
    parts.push_back(fmt::format("waited {} for {} to submit {}", describe_duration(group.longest),
                                missing.describe(hosts_), describe_list(group.operations)));
  }
  return describe_list(parts, 8, "; ");
}

}  // namespace roundel::protocol
