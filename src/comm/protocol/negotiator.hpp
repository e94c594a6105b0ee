// One rank's side of negotiation, as a pure state machine: no threads, clock, MPI or data.
//
// In a round every rank contributes a bit for each slot whose request it has pending, and the
// contributions are ANDed: what survives is ready everywhere and launches in slot order. A request
// with no slot is announced instead. One more bit says whether any rank has something to announce,
// and if so the round continues with a review (see messages.hpp), which admits requests to slots
// or rejects them. A request that sits unmatched is announced too, which is how mismatches between
// known requests and late ranks are found.
//
// A round is: contribute(), conclude(), and, if that asks for a review, report() and apply().
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/clock.hpp"
#include "comm/protocol/messages.hpp"
#include "comm/protocol/slot_table.hpp"

namespace roundel::protocol {

/// The caller's own number for a submission.
using Ticket = std::uint64_t;

struct Rejection {
  Ticket ticket;
  std::string error;
};

/// An operation that runs without the ranks that have joined.
struct PartialLaunch {
  std::optional<Ticket> ticket;  ///< Nothing on a rank that is absent.
  Request request;
  std::vector<int> absent;
};

/// Every rank gets the same operations in the same order, and runs the full ones first.
struct Outcome {
  std::vector<Ticket> launches;
  std::vector<PartialLaunch> partial_launches;
  std::vector<Rejection> rejections;
  std::optional<Ticket> ended_join;
  int last_joined = -1;
};

class Negotiator {
 public:
  /// The longest contribution, in 64-bit words.
  static constexpr std::size_t most_words = 512;
  static constexpr std::size_t most_slots = most_words * 64 - 1;
  static constexpr Duration announce_after = std::chrono::milliseconds(100);

  explicit Negotiator(std::size_t slot_capacity = most_slots) : slots_(slot_capacity) {}

  /// `request` must stay where it is until its outcome. A name must not be pending already. Unnamed
  /// requests queue, and are negotiated one by one. A join, which has `join_name`, queues behind
  /// them; nothing may be submitted until it ends.
  void submit(Ticket ticket, const Request& request, Duration now);
  /// No more submissions will come. The rank takes part in rounds until finished().
  void close();
  bool finished() const { return finished_; }

  /// How long after the last round to enter the next; nothing if the rank has no reason to. Any
  /// unmatched work is a reason, not only new work: a peer may submit its half a round later.
  std::optional<Duration> pause() const;

  /// Valid until the next call. Equally long on all ranks.
  std::span<const std::uint64_t> contribute();
  /// Takes the AND of all contributions, and returns whether a review follows.
  bool conclude(std::span<const std::uint64_t> combined, Duration now, Outcome& outcome);
  Report report(Duration now);
  void apply(const Ruling& ruling, Outcome& outcome);

  /// Describes what this rank is waiting for, oldest first.
  std::vector<std::string> describe_pending() const;

 private:
  struct Pending {
    Ticket ticket = 0;
    const Request* request = nullptr;
    Duration since{0};
  };

  void place(const Pending& pending);
  Pending vacate(std::size_t slot);
  /// Moves the requests for which `chosen(pending)` holds from their slots to the next report.
  template <class Choose>
  void announce_from_slots(Choose chosen);
  void announce_all();
  void retire(const Pending& pending);
  void apply(const Verdict& verdict, Outcome& outcome);
  /// Whether the arbiter must hear of every request, since the bits cannot be ANDed to a match.
  bool slots_are_suspended() const { return some_closed_ || recalled_.contains(join_name); }
  void admit(const Request& request);
  void advance_unnamed();
  bool can_report_close() const { return closing_ && !close_reported_ && unnamed_.empty(); }

  SlotTable slots_;
  // A pending request is in exactly one of these four. The fast path touches only the first.
  std::vector<Pending> in_slot_;  ///< By slot; valid where `bits_` is set.
  std::vector<Pending> to_announce_;
  std::unordered_map<std::string_view, Pending> announced_;
  std::deque<Pending> unnamed_;  ///< Those behind the one that is being negotiated.

  std::vector<std::uint64_t> bits_{0};  ///< Bit 0 is "nothing to report"; slot s is bit s + 1.
  std::size_t pending_ = 0;
  bool negotiating_unnamed_ = false;
  std::unordered_set<std::string> recalled_;
  Duration next_age_check_{0};
  int empty_rounds_ = 0;
  bool closing_ = false;
  bool close_reported_ = false;
  bool some_closed_ = false;
  bool finished_ = false;
};

}  // namespace roundel::protocol
