// The root coordinator is rank 0's extra part in negotiation. It keeps the message table of how
// many ranks have announced each name, responds once all have, and reports stragglers. Like the
// Negotiator, it has no threads, clock or MPI.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "comm/protocol/messages.hpp"

namespace roundel::protocol {

struct StallLimits {
  Duration warning;
  Duration timeout;
  const char* timeout_name = "ROUNDEL_TIMEOUT";
};

struct Stalls {
  std::string warning;  ///< Set once for each stall.
  std::string error;    ///< Set when the job should give up.
  /// One of the two is due, but only a query can name the stragglers.
  bool needs_slow_path = false;
};

class RootCoordinator {
 public:
  /// `hosts` has an entry for each rank, and must outlive this object.
  RootCoordinator(const std::vector<std::string>& hosts, StallLimits limits);

  /// Takes the merged list of all ranks. If it returns a query, the next call must be the other
  /// one.
  ResponseList respond(const RequestList& requests, Duration now);
  ResponseList respond(const QueryReply& reply, Duration now);
  /// Call it after every round.
  Stalls check_for_stalls(Duration now);

 private:
  /// The state of a name that some ranks have announced, and others not yet.
  struct Entry {
    Announcement total;
    Duration since = Duration::max();
    bool cache_bypassed = false;
    bool warned = false;
    /// Only between a query's reply and the response, and only if the query had this name.
    const RankGroups* announced = nullptr;
  };
  enum class Stall { none, late_close, warning, timeout };

  void add(const Announcement& announcement, Duration now);
  bool needs_ranks(const std::string& name, const Entry& entry) const;
  Response construct_response(const std::string& name, const Entry& entry) const;
  void respond_to_mismatches();
  void respond_without_joined();
  void reject_abandoned(const RankSet& closed);
  RankSet missing_from(const Entry& entry) const;
  /// The missing ranks that have not joined.
  RankSet awaited_by(const Entry& entry) const;
  Stall find_stall(Duration now) const;
  void describe_stall(const RankSet& closed, Duration now);
  std::string describe_stragglers(Duration now) const;

  const std::vector<std::string>& hosts_;
  int size_;
  StallLimits limits_;
  std::map<std::string, Entry> message_table_;
  std::vector<std::string> query_;
  ResponseList list_;  ///< It grows during a round.
  int closed_ = 0;
  std::optional<Duration> warn_of_close_at_;
  Duration next_stall_check_{0};
  Stalls stalls_;
};

}  // namespace roundel::protocol
