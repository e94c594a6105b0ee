// One rank's side of the liveness probe, as a pure state machine: no threads, clock or MPI.
//
// The rank that starts a probe is its origin. Its ping floods the binomial graph, so it reaches
// every rank to which any path of live ranks leads. The replies climb the binomial tree that has
// the origin as its root, and equal ones are merged on the way. Three rules keep a silent rank from
// hiding others:
//
// - A rank waits only briefly for its subtree, and passes later replies on as they come.
// - A rank whose parent has not passed the ping on reports straight to the origin.
// - At last the origin pings some of the ranks that are still missing itself.
//
// If several ranks start a probe, the newest survives, and of equally new ones the lowest rank's.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/rank_set.hpp"

namespace roundel::protocol {

struct ProbePacket {
  enum class Type : std::uint8_t { ping, direct_ping, report };

  Type type = Type::ping;
  std::uint64_t number = 0;
  int origin = 0;
  RankGroups::Group replies{};  ///< Only a report has these.

  auto fields() { return std::tie(type, number, origin, replies); }
};

class Prober {
 public:
  using Packets = std::vector<std::pair<int, ProbePacket>>;

  static constexpr int max_direct_pings = 32;
  /// Any further ones are counted as `other_replies`.
  static constexpr std::size_t max_distinct_replies = 16;
  static constexpr const char* other_replies = "in other states";

  /// Returns how long the replies take if the ranks are waiting, and so call this class every 25
  /// ms. The direct pings follow then.
  static Duration gathering_time(int size);

  /// `reply` says what this rank is doing.
  Prober(int rank, int size, std::function<std::string()> reply)
      : rank_(rank), size_(size), reply_(std::move(reply)) {}

  void start(Duration now) { adopt(number_ + 1, rank_, now); }
  void handle(int sender, const ProbePacket& packet, Duration now);
  /// Returns what to send now, and to whom. Call it often, after the packets that have arrived.
  Packets take_packets(Duration now);

  /// These describe the latest probe that this rank knows of. Its number is 0 if there is none.
  std::uint64_t number() const { return number_; }
  int origin() const { return origin_; }
  Duration heard_at() const { return heard_at_; }
  /// Whether this rank's whole subtree has replied, and that has been passed on.
  bool is_done() const;

  /// These three are for the origin.
  const RankGroups& replies() const { return replies_; }
  RankSet unresponsive() const { return RankSet::range(0, size_).without(replied_); }
  /// The ranks that were pinged directly, and to which the graph may have no path left.
  const std::vector<int>& pinged_directly() const { return pinged_directly_; }

 private:
  void adopt(std::uint64_t number, int origin, Duration now);
  void add(const std::string& reply, const RankSet& ranks);
  bool has_whole_subtree() const;
  void flood(Packets& packets) const;
  void ping_missing(Packets& packets);
  void report(int receiver, Packets& packets);

  int rank_;
  int size_;
  std::function<std::string()> reply_;

  std::uint64_t number_ = 0;
  int origin_ = -1;
  Duration heard_at_{0};
  bool has_flooded_ = false;
  bool parent_is_alive_ = false;
  bool was_pinged_directly_ = false;
  RankGroups replies_;
  RankGroups unreported_;
  RankSet replied_;
  std::vector<int> pinged_directly_;
};

}  // namespace roundel::protocol
