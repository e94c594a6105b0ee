#include "comm/health/liveness_probe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/health/timeouts.hpp"

namespace roundel {
namespace {

constexpr Duration min_listening = std::chrono::seconds(1);
/// This is below the three seconds after which MPI fails a connection to a lost host, and reports
/// that in its own words.
constexpr Duration max_listening = std::chrono::seconds(2);
/// This long after a rank's ping, its abort notice should have arrived.
constexpr Duration report_time = max_listening + std::chrono::seconds(1);
constexpr std::size_t max_reply_bytes = 1000;

}  // namespace

LivenessProbe::LivenessProbe(const Communicator& global, std::function<std::string()> reply)
    : global_(global),
      channel_(global, ControlChannel::Tag::liveness_probe),
      reply_(std::move(reply)) {}

std::uint64_t LivenessProbe::ping() {
  replies_.resize(global_.size());
  replies_[global_.rank()] = {++pings_, reply_()};
  pinging_until_ = Clock::now() + report_time;
  const std::string bytes = wire::encode(Packet{pings_, {}});
  for (int peer = 0; peer < global_.size(); ++peer) {
    if (peer != global_.rank() && !finishing_) channel_.send(peer, bytes);
  }
  return pings_;
}

void LivenessProbe::serve() {
  while (const std::optional<ControlChannel::Message> message = channel_.receive()) {
    auto packet = wire::decode<Packet>(message->bytes);
    if (!packet.reply.empty()) {
      replies_.at(message->sender) = std::move(packet);
      continue;
    }
    if (finishing_) continue;
    packet.reply = reply_().substr(0, max_reply_bytes);
    channel_.send(message->sender, wire::encode(packet));
    // If two ranks ping at once, the lower one reports.
    const Clock::time_point now = Clock::now();
    if (message->sender < global_.rank() || now >= pinging_until_) {
      other_rank_reports_until_ = now + report_time;
    }
  }
}

void LivenessProbe::finish(CommHierarchy& hierarchy) {
  finishing_ = true;
  if (hierarchy.on_all_ranks(channel_.sent() == 0)) return;
  // No rank sends any more, so the totals are equal only when everything has arrived.
  poll_until(global_.wait_policy(), [&] {
    serve();
    const auto surpluses = global_.allgather_object(channel_.sent() - channel_.received());
    return std::accumulate(surpluses.begin(), surpluses.end(), std::int64_t{0}) == 0;
  });
  poll_until(global_.wait_policy(), [&] { return channel_.has_sent_all(); });
}

std::vector<std::string> LivenessProbe::replies_to(std::uint64_t ping_number) const {
  return map_each(replies_, [&](const Packet& packet) {
    return packet.ping_number >= ping_number ? packet.reply : "";
  });
}

std::vector<int> LivenessProbe::unresponsive_since(std::uint64_t ping_number) const {
  std::vector<int> unresponsive;
  for (std::size_t rank = 0; rank < replies_.size(); ++rank) {
    if (replies_[rank].ping_number < ping_number) unresponsive.push_back(static_cast<int>(rank));
  }
  return unresponsive;
}

ProbeSchedule::State ProbeSchedule::advance(LivenessProbe& liveness_probe, int rank,
                                            Duration waited, Duration limit) {
  const Duration step = waited - std::exchange(last_waited_, waited);
  const Duration listening = std::clamp(limit / 4, min_listening, max_listening);
  const Duration start = std::max(limit / 2, limit - listening) + report_delay(rank);
  if (step < Duration{0} || waited < start || liveness_probe.other_rank_reports()) ping_number_ = 0;
  if (waited < start) return State::pending;
  if (liveness_probe.other_rank_reports()) return State::other_rank_reports;
  if (ping_number_ == 0) {
    ping_number_ = liveness_probe.ping();
    listened_ = {};
    return State::pending;
  }
  // A long step means that this process was not running, and then perhaps no other was either.
  listened_ += std::min(step, 2 * wait_check_period);
  return listened_ >= listening ? State::concluded : State::pending;
}

std::vector<std::string> find_lost_hosts(const std::vector<int>& unresponsive,
                                         const std::vector<std::string>& hosts) {
  std::map<std::string, int> responsive;
  for (const std::string& host : hosts) ++responsive[host];
  std::vector<std::string> lost;
  for (const int rank : unresponsive) {
    if (--responsive[hosts[rank]] == 0) lost.push_back(hosts[rank]);
  }
  return lost;
}

std::string explain_unresponsive(const std::vector<int>& unresponsive, int me,
                                 const std::vector<std::string>& hosts) {
  if (unresponsive.empty()) {
    return "Every rank answers when asked directly, so MPI or the network between two of them is "
           "stuck.";
  }
  const std::vector<std::string> lost = find_lost_hosts(unresponsive, hosts);
  if (lost.empty()) return "A process has died or is frozen.";
  if (lost.size() > 1 && lost.size() + 1 == std::set(hosts.begin(), hosts.end()).size()) {
    return fmt::format("No other host answers, so {} itself is probably cut off.",
                       escape_controls(hosts[me]));
  }
  return fmt::format("Lost {} {}: down, cut off from the network, or every rank there is frozen.",
                     lost.size() == 1 ? "host" : "hosts", describe_list(lost));
}

std::string describe_replies(const std::vector<std::string>& replies,
                             const std::vector<std::string>& hosts) {
  auto groups = group_ranks(replies);
  std::ranges::stable_sort(groups, {}, [](const auto& group) { return group.second.size(); });
  const auto lines = map_each(groups, [&](const auto& group) {
    const auto& [reply, ranks] = group;
    return describe_ranks(ranks, hosts) + ": " + (reply.empty() ? "no answer" : reply);
  });
  return "  " + describe_list(lines, 8, "\n  ");
}

}  // namespace roundel
