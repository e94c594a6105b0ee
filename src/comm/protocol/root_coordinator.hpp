// The root coordinator is rank 0's extra part in negotiation. It keeps the message table of what
// the ranks have announced, responds once all have, and reports stragglers. Like the Negotiator, it
// has no threads, clock or MPI.
#pragma once

#include <map>
#include <optional>
#include <span>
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
};

class RootCoordinator {
 public:
  /// `hosts` has an entry for each rank.
  RootCoordinator(std::vector<std::string> hosts, StallLimits limits);

  /// `lists` has an entry for each rank.
  ResponseList respond(std::span<const RequestList> lists, Duration now);
  Stalls check_for_stalls(Duration now);

 private:
  /// The ranks that announced a name with one signature. A second variant is a mismatch.
  struct Variant {
    Signature signature;
    std::vector<int> ranks;
  };
  /// The state of a name that some ranks have announced, and others not yet.
  struct Entry {
    std::vector<Variant> variants;
    std::size_t announced = 0;
    Duration since = Duration::max();
    bool cache_bypassed = false;
    bool warned = false;
  };

  void add_request(int rank, const Announcement& announcement, Duration now, ResponseList& list);
  Response construct_response(const std::string& name, const Entry& entry) const;
  void respond_without_joined(ResponseList& list);
  void reject_abandoned(ResponseList& list);
  std::vector<int> missing_from(const Entry& entry) const;
  /// The missing ranks that have not joined.
  std::vector<int> awaited_by(const Entry& entry) const;
  std::string describe_stragglers(Duration now) const;

  std::vector<std::string> hosts_;
  StallLimits limits_;
  std::map<std::string, Entry> message_table_;
  std::vector<bool> joined_;
  std::vector<bool> closed_;
  std::size_t closed_count_ = 0;
  std::optional<Duration> warn_of_close_at_;
  Duration next_stall_check_{0};
};

}  // namespace roundel::protocol
