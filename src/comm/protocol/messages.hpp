// The slow path of negotiation. In a review each rank sends a Report to the arbiter on rank 0,
// which answers all ranks with one Ruling.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "base/clock.hpp"
#include "comm/protocol/request.hpp"

namespace roundel::protocol {

struct Announcement {
  Request request;
  Duration age{0};  ///< How long the rank has waited already.

  auto fields() { return std::tie(request, age); }
};

struct Report {
  std::vector<Announcement> announcements;
  bool closed = false;  ///< The rank will announce nothing after this.

  auto fields() { return std::tie(announcements, closed); }
};

struct Verdict {
  std::string name;
  std::string error;  ///< Empty if the ranks made the same request, which is to run now.
  /// Ranks that have joined instead. They take part without data, so are told the signature.
  std::vector<int> absent{};
  Signature signature{};

  auto fields() { return std::tie(name, error, absent, signature); }
};

struct Ruling {
  /// Names that some ranks have announced. The others must announce them too, slot or no slot.
  std::vector<std::string> recalls;
  std::vector<Verdict> verdicts;
  bool some_closed = false;
  bool all_closed = false;
  int last_joined = -1;  ///< Set with the verdict that ends a join.

  auto fields() { return std::tie(recalls, verdicts, some_closed, all_closed, last_joined); }
};

}  // namespace roundel::protocol
