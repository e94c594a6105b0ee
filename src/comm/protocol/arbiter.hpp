// Rank 0's extra part in negotiation: it compares what the ranks announce, and notices who is late.
// Pure, like the Negotiator.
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

class Arbiter {
 public:
  /// `hosts` has an entry for each rank.
  Arbiter(std::vector<std::string> hosts, StallLimits limits);

  /// `reports` has an entry for each rank.
  Ruling review(std::span<const Report> reports, Duration now);
  Stalls find_stalls(Duration now);

 private:
  struct Camp {
    Signature signature;
    std::vector<int> ranks;
  };
  /// A name that some ranks have announced.
  struct Case {
    std::vector<Camp> camps;
    std::size_t heard = 0;
    Duration since = Duration::max();
    bool recalled = false;
    bool warned = false;
  };

  void hear(int rank, const Announcement& announcement, Duration now, Ruling& ruling);
  Verdict judge(const std::string& name, const Case& open) const;
  void settle_around_joined(Ruling& ruling);
  void reject_abandoned(Ruling& ruling);
  std::vector<int> missing_from(const Case& open) const;
  /// Those of the missing ranks that have not joined.
  std::vector<int> awaited_by(const Case& open) const;
  std::string describe_open_cases(Duration now) const;

  std::vector<std::string> hosts_;
  StallLimits limits_;
  std::map<std::string, Case> cases_;
  std::vector<bool> joined_;
  std::vector<bool> closed_;
  std::size_t closed_count_ = 0;
  std::optional<Duration> warn_of_close_at_;
  Duration next_stall_check_{0};
};

}  // namespace roundel::protocol
