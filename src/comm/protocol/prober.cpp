#include "comm/protocol/prober.hpp"

#include <algorithm>

#include "base/rank_graph.hpp"

namespace roundel::protocol {
namespace {

/// A rank waits this long for its parent's ping.
constexpr Duration parent_wait = std::chrono::milliseconds(250);
/// These keep a report short enough to leave without waiting for its receiver.
constexpr std::size_t max_reply_bytes = 1000;
constexpr std::size_t max_report_runs = 200;

/// A rank waits two hops longer than its children, which may have had the ping a hop later. So it
/// usually reports only once, even if a rank far below it is silent.
Duration subtree_wait(int subtree_size) {
  return std::chrono::milliseconds(200 + 50 * tree_levels(subtree_size));
}

}  // namespace

Duration Prober::gathering_time(int size) {
  return subtree_wait(size) + std::chrono::milliseconds(100);
}

void Prober::handle(int sender, const ProbePacket& packet, Duration now) {
  if (packet.number > number_ || (packet.number == number_ && packet.origin < origin_)) {
    adopt(packet.number, packet.origin, now);
  }
  if (packet.number != number_ || packet.origin != origin_) return;
  if (packet.type == ProbePacket::Type::report) {
    add(packet.replies.value, packet.replies.ranks);
  } else if (packet.type == ProbePacket::Type::direct_ping) {
    was_pinged_directly_ = true;
    unreported_ = replies_;  // The parent has lost whatever it was sent.
  } else if (sender == BinomialTree(size_, origin_).parent(rank_)) {
    parent_is_alive_ = true;
  }
}

Prober::Packets Prober::take_packets(Duration now) {
  Packets packets;
  if (number_ == 0) return packets;
  if (!std::exchange(has_flooded_, true)) flood(packets);
  const Duration waited = now - heard_at_;
  const BinomialTree tree(size_, origin_);
  if (rank_ == origin_) {
    if (waited >= gathering_time(size_) && pinged_directly_.empty()) ping_missing(packets);
  } else if (was_pinged_directly_) {
    report(origin_, packets);
  } else if (has_whole_subtree() || waited >= subtree_wait(tree.subtree_size(rank_))) {
    if (parent_is_alive_) {
      report(tree.parent(rank_), packets);
    } else if (waited >= parent_wait) {
      report(origin_, packets);
    }
  }
  return packets;
}

bool Prober::is_done() const {
  return number_ == 0 || (has_whole_subtree() && unreported_.groups().empty());
}

void Prober::adopt(std::uint64_t number, int origin, Duration now) {
  *this = Prober(rank_, size_, std::move(reply_));
  number_ = number;
  origin_ = origin;
  heard_at_ = now;
  add(reply_().substr(0, max_reply_bytes), RankSet::of(rank_));
}

void Prober::add(const std::string& reply, const RankSet& ranks) {
  const RankSet added = ranks.without(replied_);
  const bool has_room = replies_.groups().size() < max_distinct_replies || replies_.contains(reply);
  const std::string kept = has_room ? reply : other_replies;
  replied_.merge(added);
  replies_.add(kept, added);
  if (rank_ != origin_) unreported_.add(kept, added);
}

bool Prober::has_whole_subtree() const {
  return replied_.size() == BinomialTree(size_, origin_).subtree_size(rank_);
}

void Prober::flood(Packets& packets) const {
  std::vector<int> targets = flood_targets(rank_, origin_, size_);
  // A child that has the ping from the origin needs this copy to see that its parent is alive.
  for (const int child : BinomialTree(size_, origin_).children(rank_)) {
    if (std::ranges::count(targets, child) == 0) targets.push_back(child);
  }
  for (const int target : targets) {
    packets.emplace_back(target, ProbePacket{ProbePacket::Type::ping, number_, origin_});
  }
}

void Prober::ping_missing(Packets& packets) {
  RankSet missing = unresponsive();
  if (missing.empty()) return;
  // A rank that passes the ping on and then stops takes its subtree's replies with it, and its
  // children still have them. The largest subtrees come first.
  const BinomialTree tree(size_, origin_);
  for (std::int64_t step = std::int64_t{1} << tree_levels(size_); step > 1; step /= 2) {
    for (std::int64_t place = step; place < size_; place += 2 * step) {
      const auto top = static_cast<int>((origin_ + place) % size_);
      if (!missing.contains(top) || missing.contains(tree.parent(top))) continue;
      std::vector<int> family = tree.children(top);
      std::erase_if(family, [&](int child) { return !missing.contains(child); });
      if (family.empty() || std::ssize(pinged_directly_) >= max_direct_pings) continue;
      pinged_directly_.push_back(top);
      pinged_directly_.insert(pinged_directly_.end(), family.begin(), family.end());
    }
  }
  for (const int rank : pinged_directly_) missing = missing.without(RankSet::of(rank));

  // The other pings are spread evenly, and each floods whatever part of the graph it lands in.
  const std::int64_t size = missing.size();
  const std::int64_t count = std::min<std::int64_t>(size, max_direct_pings);
  for (std::int64_t index = 0; index < count; ++index) {
    pinged_directly_.push_back(missing.at(static_cast<int>(index * size / count)));
  }
  for (const int rank : pinged_directly_) {
    packets.emplace_back(rank, ProbePacket{ProbePacket::Type::direct_ping, number_, origin_});
  }
}

void Prober::report(int receiver, Packets& packets) {
  for (const auto& [reply, ranks] : unreported_.groups()) {
    for (RankSet& part : ranks.split(max_report_runs)) {
      packets.emplace_back(
          receiver,
          ProbePacket{ProbePacket::Type::report, number_, origin_, {reply, std::move(part)}});
    }
  }
  unreported_ = {};
}

}  // namespace roundel::protocol
