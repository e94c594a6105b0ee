#include "comm/health/liveness_probe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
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

Duration probe_clock() { return Clock::now().time_since_epoch(); }

}  // namespace

LivenessProbe::LivenessProbe(const Communicator& global, std::function<std::string()> reply)
    : global_(global),
      channel_(global, ControlChannel::Tag::liveness_probe),
      prober_(global.rank(), global.size(), std::move(reply)) {}

void LivenessProbe::ping() {
  prober_.start(probe_clock());
  send_packets();
}

void LivenessProbe::serve() {
  while (const std::optional<ControlChannel::Message> message = channel_.receive()) {
    if (finishing_) continue;
    prober_.handle(message->sender, wire::decode<protocol::ProbePacket>(message->bytes),
                   probe_clock());
  }
  send_packets();
}

void LivenessProbe::send_packets() {
  if (finishing_) return;
  for (const auto& [peer, packet] : prober_.take_packets(probe_clock())) {
    channel_.send(peer, wire::encode(packet));
  }
  channel_.has_sent_all();  // This frees the messages that have left.
}

bool LivenessProbe::other_rank_reports() const {
  return prober_.number() != 0 && prober_.origin() != global_.rank() &&
         probe_clock() < prober_.heard_at() + report_time;
}

void LivenessProbe::finish(CommHierarchy& hierarchy) {
  finishing_ = true;
  if (hierarchy.on_all_ranks(channel_.sent() == 0)) return;
  // No rank sends any more, so the totals are equal only when everything has arrived.
  poll_until(global_.wait_policy(), [&] {
    serve();
    return global_.allreduce_sum(channel_.sent() - channel_.received()) == 0;
  });
  poll_until(global_.wait_policy(), [&] { return channel_.has_sent_all(); });
}

ProbeSchedule::State ProbeSchedule::advance(LivenessProbe& liveness_probe, int rank,
                                            Duration waited, Duration limit) {
  const Duration step = waited - std::exchange(last_waited_, waited);
  // The direct pings that follow the gathering need time too.
  const Duration needed = liveness_probe.gathering_time() + std::chrono::milliseconds(500);
  const Duration listening = std::min(std::max({limit / 4, min_listening, needed}), max_listening);
  const Duration start = std::max(limit / 2, limit - listening) + report_delay(rank);
  if (step < Duration{0} || waited < start || liveness_probe.other_rank_reports()) ping_number_ = 0;
  if (waited < start) return State::pending;
  if (liveness_probe.other_rank_reports()) return State::other_rank_reports;
  const protocol::Prober& probe = liveness_probe.state();
  if (ping_number_ == 0 || probe.origin() != rank) liveness_probe.ping();
  // Another schedule of this rank may have pinged since, and only its replies are kept.
  if (std::exchange(ping_number_, probe.number()) != probe.number()) {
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
    return "Every rank answers when asked, so MPI or the network between two of them is stuck.";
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

std::string describe_replies(RankGroups replies, const std::vector<std::string>& hosts) {
  replies.add("no answer",
              RankSet::range(0, static_cast<int>(hosts.size())).without(replies.ranks()));
  std::vector<RankGroups::Group> groups = replies.by_lowest_rank();
  std::ranges::stable_sort(groups, {}, [](const auto& group) { return group.ranks.size(); });
  const auto lines = map_each(groups, [&](const RankGroups::Group& group) {
    return group.ranks.describe(hosts) + ": " + group.value;
  });
  return "  " + describe_list(lines, 8, "\n  ");
}

}  // namespace roundel
