// Matches one rank's sends and receives with its peers', as a pure state machine. Only the two
// ranks of a message take part, so this is independent of negotiation.
//
// A sender sends an offer, which describes the tensor. The receiver matches it with its oldest recv
// of that source and tag, and answers with an acceptance or a refusal. Packets between two ranks
// arrive in order, so both ranks see their matches in the same order.
//
// A rank that has closed refuses the offers that match nothing. It cannot know who waits for it in
// a recv, so such a rank asks to be told. The notice follows all the closed rank's offers.
#pragma once

#include <cstdint>
#include <list>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "comm/protocol/negotiator.hpp"

namespace roundel::protocol {

/// Describes a send or a recv.
struct Envelope {
  static constexpr int any_rank = -1;

  RequestId id = 0;
  int peer = 0;
  int tag = 0;
  DataType type = DataType::uint8;
  Shape shape{};
  std::string payload{};  ///< A small tensor travels with its offer.

  auto fields() { return std::tie(id, peer, tag, type, shape, payload); }
};

struct MatchPacket {
  enum class Type : std::uint8_t { offer, answer, watch, closed };

  Type type = Type::offer;
  Envelope envelope{};
  std::string error{};  ///< An answer with an error is a refusal.

  auto fields() { return std::tie(type, envelope, error); }
};

/// One of this rank's operations has found its partner, or has failed.
struct Match {
  RequestId id;
  int peer;
  std::string error{};
  std::string payload{};
};

class MessageMatcher {
 public:
  /// `hosts` has an entry for each rank, and must outlive the matcher.
  MessageMatcher(int rank, const std::vector<std::string>& hosts) : rank_(rank), hosts_(hosts) {}

  void send(Envelope envelope);
  void recv(Envelope envelope);
  /// Asks `source`, or every rank, to say when it has closed. No rank is asked twice.
  void watch(int source);
  /// No more sends or receives will come.
  void close();
  void handle(int sender, MatchPacket packet);

  /// These return what the calls above have produced, in order. Each packet has its destination.
  std::vector<std::pair<int, MatchPacket>> take_packets() { return std::exchange(packets_, {}); }
  std::vector<Match> take_matches() { return std::exchange(matches_, {}); }

 private:
  void pair_up(const Envelope& recv, Envelope offer);
  void answer(const Envelope& offer, std::string error);
  void reject_abandoned();

  int rank_;
  const std::vector<std::string>& hosts_;
  std::list<Envelope> recvs_;
  std::list<Envelope> offers_;  ///< The peer of each is its sender.
  std::set<int> watched_;
  std::set<int> watchers_;
  std::set<int> closed_peers_;
  bool closed_ = false;
  std::vector<std::pair<int, MatchPacket>> packets_;
  std::vector<Match> matches_;
};

}  // namespace roundel::protocol
