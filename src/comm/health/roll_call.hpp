// Asks every rank directly what it is doing. A stalled collective cannot tell the rank at fault
// from those that are waiting for it; here the waiting ones answer. For the driving thread.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "comm/transport/fabric.hpp"
#include "comm/transport/post.hpp"

namespace roundel {

class RollCall {
 public:
  /// `answer` says what this rank is doing, and is never empty.
  RollCall(const Communicator& job, std::function<std::string()> answer);

  /// Returns the number of this call.
  std::uint64_t call();
  /// Answers the others' calls, and collects their answers.
  void serve();
  /// By rank; empty for one that has answered neither that call nor a later one.
  std::vector<std::string> answers_to(std::uint64_t call) const;
  std::vector<int> silent_since(std::uint64_t call) const;
  /// Whether another rank is calling the roll, and is the one to report what it finds.
  bool is_left_to_another() const { return Clock::now() < left_to_another_until_; }
  /// Collective, at a clean close. Sends nothing more, and receives every call and answer that is
  /// still on its way, since some MPI libraries fail in MPI_Finalize over one that is left.
  void finish(Fabric& fabric);

 private:
  struct Message {
    std::uint64_t call = 0;
    std::string answer;  ///< Empty in the call itself.

    auto fields() { return std::tie(call, answer); }
  };

  const Communicator& job_;
  Post post_;
  std::function<std::string()> answer_;
  std::vector<Message> answers_;  ///< By rank.
  std::uint64_t calls_ = 0;
  bool finishing_ = false;
  Clock::time_point calling_until_;
  Clock::time_point left_to_another_until_;
};

/// Times a roll call so that its answers are in when a wait reaches a limit.
class Inquiry {
 public:
  enum class State { open, concluded, left_to_another };

  /// Call it again and again during a wait; a shorter `waited` than before means a new wait.
  State advance(RollCall& roll_call, int rank, Duration waited, Duration limit);
  std::uint64_t call() const { return call_; }

 private:
  std::uint64_t call_ = 0;  ///< Until it has been made.
  Duration last_waited_{0};
  Duration listened_{0};
};

}  // namespace roundel
