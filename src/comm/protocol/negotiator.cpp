#include "comm/protocol/negotiator.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace roundel::protocol {
namespace {

constexpr std::uint64_t nothing_to_report = 1;

constexpr std::size_t word_of(std::size_t slot) { return (slot + 1) / 64; }
constexpr std::uint64_t mask_of(std::size_t slot) { return std::uint64_t{1} << (slot + 1) % 64; }

/// Calls `visit(slot)` for each slot whose bit is set; it may clear that bit.
template <class Visit>
void for_each_slot(std::span<const std::uint64_t> words, Visit visit) {
  for (std::size_t word = 0; word < words.size(); ++word) {
    std::uint64_t bits = word == 0 ? words[0] & ~nothing_to_report : words[word];
    for (; bits != 0; bits &= bits - 1) visit(word * 64 + std::countr_zero(bits) - 1);
  }
}

}  // namespace

void Negotiator::submit(Ticket ticket, const Request& request, Duration now) {
  if (closing_) throw std::logic_error("submitted to a closed negotiator");
  empty_rounds_ = 0;
  ++pending_;
  if (negotiating_unnamed_ && (request.name.empty() || request.name == join_name)) {
    unnamed_.push_back({ticket, &request, now});
  } else {
    place({ticket, &request, now});
  }
}

void Negotiator::close() {
  if (!closing_) empty_rounds_ = 0;
  closing_ = true;
}

std::optional<Duration> Negotiator::pause() const {
  if (finished_ || (pending_ == 0 && !closing_)) return std::nullopt;
  // One empty round is normal: a peer entered it just before it submitted.
  if (empty_rounds_ < 2) return Duration{0};
  return std::chrono::microseconds(8) * (1 << empty_rounds_);
}

std::span<const std::uint64_t> Negotiator::contribute() {
  const bool has_report = !to_announce_.empty() || can_report_close();
  bits_[0] = has_report ? bits_[0] & ~nothing_to_report : bits_[0] | nothing_to_report;
  return bits_;
}

bool Negotiator::conclude(std::span<const std::uint64_t> combined, Duration now, Outcome& outcome) {
  constexpr int longest_backoff = 9;  // 4 ms
  const bool review = (combined[0] & nothing_to_report) == 0;
  bool progressed = review;
  for_each_slot(combined, [&](std::size_t slot) {
    const Pending pending = vacate(slot);
    outcome.launches.push_back(pending.ticket);
    slots_.mark_used(slot);
    retire(pending);
    progressed = true;
  });
  advance_unnamed();
  empty_rounds_ = progressed ? 0 : std::min(empty_rounds_ + 1, longest_backoff);
  if (now >= next_age_check_) {
    announce_from_slots([&](const Pending& old) { return now - old.since >= announce_after; });
    next_age_check_ = now + announce_after;
  }
  return review;
}

Report Negotiator::report(Duration now) {
  Report report;
  if (can_report_close()) {
    announce_all();  // The arbiter takes a closed rank's silence on a name as final.
    report.closed = close_reported_ = true;
  }
  for (const Pending& pending : to_announce_) {
    report.announcements.push_back({*pending.request, now - pending.since});
    announced_.emplace(pending.request->name, pending);
  }
  to_announce_.clear();
  return report;
}

void Negotiator::apply(const Ruling& ruling, Outcome& outcome) {
  recalled_.insert(ruling.recalls.begin(), ruling.recalls.end());
  for (const Verdict& verdict : ruling.verdicts) apply(verdict, outcome);
  outcome.last_joined = ruling.last_joined;
  some_closed_ = ruling.some_closed;
  finished_ = ruling.all_closed;
  if (slots_are_suspended()) {
    announce_all();
  } else if (!ruling.recalls.empty()) {
    announce_from_slots(
        [&](const Pending& held) { return recalled_.contains(held.request->name); });
  }
  advance_unnamed();
}

void Negotiator::apply(const Verdict& verdict, Outcome& outcome) {
  recalled_.erase(verdict.name);
  const auto entry = announced_.extract(verdict.name);
  if (entry.empty()) {
    // This rank has joined; or a name that a closed rank lacks was rejected before this rank
    // announced it, in which case it will be rejected again.
    if (verdict.error.empty()) {
      outcome.partial_launches.push_back({{}, {verdict.name, verdict.signature}, verdict.absent});
    }
    return;
  }
  const Pending& pending = entry.mapped();
  if (!verdict.error.empty()) {
    outcome.rejections.push_back({pending.ticket, verdict.error});
  } else if (verdict.name == join_name) {
    outcome.ended_join = pending.ticket;
  } else if (!verdict.absent.empty()) {
    outcome.partial_launches.push_back({pending.ticket, *pending.request, verdict.absent});
  } else {
    admit(*pending.request);
    outcome.launches.push_back(pending.ticket);
  }
  retire(pending);
}

std::vector<std::string> Negotiator::describe_pending() const {
  std::vector<Pending> all = to_announce_;
  for_each_slot(bits_, [&](std::size_t slot) { all.push_back(in_slot_[slot]); });
  for (const auto& entry : announced_) all.push_back(entry.second);
  std::stable_sort(all.begin(), all.end(),
                   [](const Pending& a, const Pending& b) { return a.since < b.since; });
  std::vector<std::string> descriptions;
  descriptions.reserve(all.size());
  for (const Pending& pending : all) {
    descriptions.push_back(describe(pending.request->name, pending.request->signature.kind));
  }
  return descriptions;
}

void Negotiator::place(const Pending& pending) {
  const Request& request = *pending.request;
  if (request.name.empty()) negotiating_unnamed_ = true;
  // The arbiter takes a joined rank's silence on a name as absence.
  if (request.name == join_name) announce_all();
  const std::optional<std::size_t> slot = slots_.find(request);
  if (!slot || slots_are_suspended() || recalled_.contains(request.name)) {
    to_announce_.push_back(pending);
    return;
  }
  in_slot_[*slot] = pending;
  bits_[word_of(*slot)] |= mask_of(*slot);
}

Negotiator::Pending Negotiator::vacate(std::size_t slot) {
  bits_[word_of(slot)] &= ~mask_of(slot);
  return in_slot_[slot];
}

template <class Choose>
void Negotiator::announce_from_slots(Choose chosen) {
  for_each_slot(bits_, [&](std::size_t slot) {
    if (chosen(in_slot_[slot])) to_announce_.push_back(vacate(slot));
  });
}

void Negotiator::announce_all() {
  announce_from_slots([](const Pending&) { return true; });
}

void Negotiator::retire(const Pending& pending) {
  --pending_;
  if (negotiating_unnamed_ && pending.request->name.empty()) negotiating_unnamed_ = false;
}

void Negotiator::admit(const Request& request) {
  if (slots_.find(request)) return;
  const std::size_t slot = slots_.insert(request);
  in_slot_.resize(slots_.size());
  bits_.resize(word_of(slots_.size() - 1) + 1);
  const bool evicts_a_pending_request = (bits_[word_of(slot)] & mask_of(slot)) != 0;
  if (evicts_a_pending_request) to_announce_.push_back(vacate(slot));
}

void Negotiator::advance_unnamed() {
  if (unnamed_.empty() || negotiating_unnamed_) return;
  place(unnamed_.front());
  unnamed_.pop_front();
}

}  // namespace roundel::protocol
