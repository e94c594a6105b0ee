// The messages of negotiation's slow path. Each rank sends a RequestList to the root coordinator on
// rank 0, which answers all ranks with one ResponseList.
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

struct RequestList {
  std::vector<Announcement> announcements;
  bool closed = false;  ///< The rank will announce nothing after this.

  auto fields() { return std::tie(announcements, closed); }
};

struct Response {
  std::string name;
  std::string error;          ///< Empty if the ranks made the same request, which then runs.
  std::vector<int> absent{};  ///< The ranks that have joined, and take part without data.
  Signature signature{};      ///< Sent only for absent ranks, which never made the request.

  auto fields() { return std::tie(name, error, absent, signature); }
};

struct ResponseList {
  /// Names that only some ranks have announced. The rest must announce them too, even if cached.
  std::vector<std::string> bypass_cache;
  std::vector<Response> responses;
  bool some_closed = false;
  bool all_closed = false;
  int last_joined = -1;  ///< Set with the response that ends a join.

  auto fields() { return std::tie(bypass_cache, responses, some_closed, all_closed, last_joined); }
};

}  // namespace roundel::protocol
