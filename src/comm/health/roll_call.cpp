#include "comm/health/roll_call.hpp"

#include <algorithm>
#include <utility>

#include "base/wire.hpp"
#include "comm/health/turns.hpp"

namespace roundel {
namespace {

constexpr Duration shortest_listening = std::chrono::seconds(1);
/// Below the three seconds after which a connection to a lost host fails, and MPI speaks first.
constexpr Duration longest_listening = std::chrono::seconds(2);
/// From a call until the caller's alarm should have arrived.
constexpr Duration callers_time = longest_listening + std::chrono::seconds(1);
constexpr std::size_t longest_answer = 1000;

}  // namespace

RollCall::RollCall(const Communicator& job, std::function<std::string()> answer)
    : job_(job), post_(job, Post::Topic::roll_call), answer_(std::move(answer)) {}

std::uint64_t RollCall::call() {
  answers_.resize(job_.size());
  answers_[job_.rank()] = {++calls_, answer_()};
  calling_until_ = Clock::now() + callers_time;
  const std::string bytes = wire::encode(Message{calls_, {}});
  for (int peer = 0; peer < job_.size(); ++peer) {
    if (peer != job_.rank() && !finishing_) post_.send(peer, bytes);
  }
  return calls_;
}

void RollCall::serve() {
  while (const std::optional<Post::Letter> letter = post_.receive()) {
    auto message = wire::decode<Message>(letter->bytes);
    if (!message.answer.empty()) {
      answers_.at(letter->sender) = std::move(message);
      continue;
    }
    if (finishing_) continue;
    message.answer = answer_().substr(0, longest_answer);
    post_.send(letter->sender, wire::encode(message));
    // Of two ranks that call at once, the lower goes on.
    const Clock::time_point now = Clock::now();
    if (letter->sender < job_.rank() || now >= calling_until_) {
      left_to_another_until_ = now + callers_time;
    }
  }
}

void RollCall::finish(Fabric& fabric) {
  finishing_ = true;
  if (fabric.on_all_ranks(post_.sent() == 0)) return;
  // No rank sends any more, so the totals are equal only when everything has arrived.
  poll_until(job_.supervisor(), [&] {
    serve();
    std::int64_t in_flight = 0;
    for (const std::string& part : job_.allgather(wire::encode(post_.sent() - post_.received()))) {
      in_flight += wire::decode<std::int64_t>(part);
    }
    return in_flight == 0;
  });
  poll_until(job_.supervisor(), [&] { return post_.has_sent_all(); });
}

std::vector<std::string> RollCall::answers_to(std::uint64_t call) const {
  std::vector<std::string> texts;
  texts.reserve(answers_.size());
  for (const Message& message : answers_) {
    texts.push_back(message.call >= call ? message.answer : "");
  }
  return texts;
}

std::vector<int> RollCall::silent_since(std::uint64_t call) const {
  std::vector<int> silent;
  for (std::size_t rank = 0; rank < answers_.size(); ++rank) {
    if (answers_[rank].call < call) silent.push_back(static_cast<int>(rank));
  }
  return silent;
}

Inquiry::State Inquiry::advance(RollCall& roll_call, int rank, Duration waited, Duration limit) {
  const Duration step = waited - std::exchange(last_waited_, waited);
  const Duration listening = std::clamp(limit / 4, shortest_listening, longest_listening);
  const Duration start = std::max(limit / 2, limit - listening) + turn_to_speak(rank);
  if (step < Duration{0} || waited < start || roll_call.is_left_to_another()) call_ = 0;
  if (waited < start) return State::open;
  if (roll_call.is_left_to_another()) return State::left_to_another;
  if (call_ == 0) {
    call_ = roll_call.call();
    listened_ = {};
    return State::open;
  }
  // A long step means that this process was not running, and then perhaps no other was either.
  listened_ += std::min(step, 2 * supervision_period);
  return listened_ >= listening ? State::concluded : State::open;
}

}  // namespace roundel
