// The messages of negotiation's slow path. The ranks' RequestLists are merged on their way up a
// binomial tree to the root coordinator on rank 0, whose ResponseList comes down the same tree.
//
// A merged list only counts the ranks that have announced a name, so its size does not depend on
// their number or their timing. When the root must know which ranks those are, to name a mismatch
// or a straggler or because some have joined or closed, it first sends a query down the tree.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "base/clock.hpp"
#include "base/rank_set.hpp"
#include "comm/protocol/request.hpp"

namespace roundel::protocol {

/// What one or more ranks have announced under one name.
struct Announcement {
  Request request;
  Duration age{0};  ///< The longest that one of them has waited already.
  int highest_rank = 0;
  int ranks = 1;
  bool differs = false;  ///< Some of them have another signature.

  /// Adds other ranks' announcement of the same name.
  void merge(const Announcement& other);
  auto fields() { return std::tie(request, age, highest_rank, ranks, differs); }
};

struct RequestList {
  std::vector<Announcement> announcements;
  int closed = 0;  ///< This many ranks will announce nothing after this.

  void merge(RequestList other);
  auto fields() { return std::tie(announcements, closed); }
};

struct QueryReply {
  /// For each name of the query, the ranks that have announced it, by their encoded signatures.
  std::vector<RankGroups> announced;
  RankSet closed;

  void merge(QueryReply other);
  auto fields() { return std::tie(announced, closed); }
};

struct Response {
  std::string name;
  std::string error;      ///< Empty if the ranks made the same request, which then runs.
  RankSet absent{};       ///< The ranks that have joined, and take part without data.
  Signature signature{};  ///< Sent only for absent ranks, which never made the request.

  auto fields() { return std::tie(name, error, absent, signature); }
};

struct ResponseList {
  /// If so, the list holds only the names in `query`, and the real one follows the ranks' reply.
  bool is_query = false;
  std::vector<std::string> query;

  /// Names that only some ranks have announced. The rest must announce them too, even if cached.
  std::vector<std::string> bypass_cache;
  std::vector<Response> responses;
  bool some_closed = false;
  bool all_closed = false;
  int last_joined = -1;  ///< Set with the response that ends a join.

  auto fields() {
    return std::tie(is_query, query, bypass_cache, responses, some_closed, all_closed, last_joined);
  }
};

}  // namespace roundel::protocol
