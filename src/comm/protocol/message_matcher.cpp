#include "comm/protocol/message_matcher.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace roundel::protocol {
namespace {

bool accepts(const Envelope& recv, const Envelope& offer) {
  return recv.tag == offer.tag && (recv.peer == Envelope::any_rank || recv.peer == offer.peer);
}

}  // namespace

void MessageMatcher::send(Envelope envelope) {
  const int destination = std::exchange(envelope.peer, rank_);
  packets_.emplace_back(destination, MatchPacket{MatchPacket::Type::offer, std::move(envelope)});
}

void MessageMatcher::recv(Envelope envelope) {
  const auto offer = std::find_if(offers_.begin(), offers_.end(),
                                  [&](const Envelope& each) { return accepts(envelope, each); });
  if (offer == offers_.end()) {
    recvs_.push_back(std::move(envelope));
    return reject_abandoned();
  }
  pair_up(envelope, std::move(*offer));
  offers_.erase(offer);
}

void MessageMatcher::watch(int source) {
  if (source == Envelope::any_rank) {
    for (int rank = 0; rank < std::ssize(hosts_); ++rank) watch(rank);
  } else if (watched_.insert(source).second) {
    packets_.emplace_back(source, MatchPacket{MatchPacket::Type::watch});
  }
}

void MessageMatcher::close() {
  closed_ = true;
  reject_abandoned();
}

void MessageMatcher::handle(int sender, MatchPacket packet) {
  Envelope& envelope = packet.envelope;
  if (packet.type == MatchPacket::Type::answer) {
    matches_.push_back({envelope.id, sender, std::move(packet.error)});
  } else if (packet.type == MatchPacket::Type::watch) {
    watchers_.insert(sender);
  } else if (packet.type == MatchPacket::Type::closed) {
    closed_peers_.insert(sender);
  } else if (const auto recv =
                 std::find_if(recvs_.begin(), recvs_.end(),
                              [&](const Envelope& each) { return accepts(each, envelope); });
             recv != recvs_.end()) {
    pair_up(*recv, std::move(envelope));
    recvs_.erase(recv);
  } else {
    offers_.push_back(std::move(envelope));
  }
  reject_abandoned();
}

void MessageMatcher::pair_up(const Envelope& recv, Envelope offer) {
  std::string error;
  if (recv.type != offer.type || element_count(recv.shape) != element_count(offer.shape)) {
    error = fmt::format(
        "message with tag {}: {} sends {} {}, but {} receives {} {}. Check that both have one type "
        "and one number of elements.",
        recv.tag, describe_ranks({offer.peer}, hosts_), roundel::to_string(offer.type),
        roundel::to_string(offer.shape), describe_ranks({rank_}, hosts_),
        roundel::to_string(recv.type), roundel::to_string(recv.shape));
  }
  answer(offer, error);
  matches_.push_back({recv.id, offer.peer, std::move(error), std::move(offer.payload)});
}

void MessageMatcher::answer(const Envelope& offer, std::string error) {
  packets_.emplace_back(offer.peer,
                        MatchPacket{MatchPacket::Type::answer, {offer.id}, std::move(error)});
}

void MessageMatcher::reject_abandoned() {
  if (closed_) {
    for (const Envelope& offer : std::exchange(offers_, {})) {
      answer(offer, fmt::format("send with tag {} cannot finish: {} closed without receiving it",
                                offer.tag, describe_ranks({rank_}, hosts_)));
    }
    for (const int watcher : std::exchange(watchers_, {})) {
      packets_.emplace_back(watcher, MatchPacket{MatchPacket::Type::closed});
    }
  }
  if (closed_peers_.empty()) return;
  // Only a rank that is alone is expected to answer its own recv from any rank.
  const bool all_closed = closed_peers_.size() + 1 - closed_peers_.count(rank_) == hosts_.size();
  std::erase_if(recvs_, [&](const Envelope& recv) {
    const bool from_any = recv.peer == Envelope::any_rank;
    if (!(from_any ? all_closed : closed_peers_.contains(recv.peer))) return false;
    matches_.push_back(
        {recv.id, recv.peer,
         fmt::format("recv with tag {} cannot finish: {} closed without sending it", recv.tag,
                     from_any ? "every other rank" : describe_ranks({recv.peer}, hosts_))});
    return true;
  });
}

}  // namespace roundel::protocol
