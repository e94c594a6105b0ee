#include "comm/transport/local_communicator.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>

#include "base/arithmetic.hpp"

namespace roundel {
namespace {

constexpr std::size_t staging_ring = 3;

using Counter = std::atomic<std::uint32_t>;
static_assert(Counter::is_always_lock_free && sizeof(Counter) == 4, "a futex is a plain word");

// std::atomic::wait uses private futexes, which do not cross processes.
void sleep_while_equal(Counter& word, std::uint32_t value, Duration timeout) {
  const timespec limit{0, timeout.count()};
  syscall(SYS_futex, &word, FUTEX_WAIT, value, &limit, nullptr, 0);
}

void wake_all(Counter& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

/// Counters only grow, so they never need resetting. This comparison survives their wrapping round.
bool has_reached(std::uint32_t counter, std::uint32_t goal) {
  return static_cast<std::int32_t>(counter - goal) >= 0;
}

}  // namespace

/// A header starts each member's part of the shared memory. Its initial state is all zeros.
struct LocalCommunicator::Header {
  // The barrier uses these two counters of member 0's header.
  alignas(2 * cache_line) Counter arrivals;
  Counter sleepers;
  /// This is read only to name the members that are late.
  alignas(2 * cache_line) Counter barriers_entered;
  /// Barriers alternate between the two, so a fast member never overwrites what a slow one reads.
  alignas(2 * cache_line) std::array<std::array<std::uint64_t, max_words>, 2> mailboxes;
};

std::size_t LocalCommunicator::part_bytes(std::size_t staging_bytes) {
  return sizeof(Header) + staging_ring * staging_bytes;
}

void LocalCommunicator::barrier(const std::function<void()>& progress) {
  if (size() == 1) return;
  arrive();
  await_arrivals(progress);
}

void LocalCommunicator::arrive() {
  Header& shared = header(0);
  header(rank()).barriers_entered.store(++barriers_, std::memory_order_relaxed);
  // The counters are sequentially consistent, so either the last member to arrive sees that another
  // sleeps, or the sleeper sees the arrival.
  if (shared.arrivals.fetch_add(1) + 1 == arrivals_needed() && shared.sleepers.load() != 0) {
    wake_all(shared.arrivals);
  }
}

bool LocalCommunicator::all_have_arrived() const {
  return size() == 1 || has_reached(header(0).arrivals.load(), arrivals_needed());
}

// The slowest rank of a long transfer never waits, but wait_until() marks its progress too.
void LocalCommunicator::await_arrivals(const std::function<void()>& progress) {
  Header& shared = header(0);
  const std::uint32_t goal = arrivals_needed();
  const auto sleep = [&](Duration waited) {
    if (progress) progress();
    shared.sleepers.fetch_add(1);
    if (const std::uint32_t seen = shared.arrivals.load(); !has_reached(seen, goal)) {
      sleep_while_equal(shared.arrivals, seen,
                        progress ? backoff_after(waited) : wait_check_period);
    }
    shared.sleepers.fetch_sub(1);
  };
  wait_until(
      members_.wait_policy(), [&] { return has_reached(shared.arrivals.load(), goal); }, sleep,
      [&] { return late_ranks(); });
}

LocalCommunicator::Staging LocalCommunicator::next_staging() {
  staging_index_ = (staging_index_ + 1) % staging_ring;
  return {memory_.get(), sizeof(Header) + staging_index_ * staging_bytes_};
}

void LocalCommunicator::allreduce_and(std::span<std::uint64_t> words) {
  begin_and(words);
  finish_and(words);
}

void LocalCommunicator::begin_and(std::span<const std::uint64_t> words) {
  if (size() == 1) return;
  std::copy(words.begin(), words.end(), header(rank()).mailboxes[barriers_ % 2].begin());
  arrive();
}

void LocalCommunicator::finish_and(std::span<std::uint64_t> words) {
  if (size() == 1) return;
  await_arrivals({});
  const std::size_t mailbox = (barriers_ - 1) % 2;
  for (int member = 0; member < size(); ++member) {
    const auto& theirs = header(member).mailboxes[mailbox];
    for (std::size_t index = 0; index < words.size(); ++index) words[index] &= theirs[index];
  }
}

void LocalCommunicator::broadcast_from_first(std::span<std::uint64_t> words) {
  if (size() == 1) return;
  auto& mailbox = header(0).mailboxes[barriers_ % 2];
  if (rank() == 0) std::copy(words.begin(), words.end(), mailbox.begin());
  barrier();
  std::copy_n(mailbox.begin(), words.size(), words.begin());
}

LocalCommunicator::Header& LocalCommunicator::header(int member) const {
  return *reinterpret_cast<Header*>(memory_->part(member));
}

std::vector<int> LocalCommunicator::late_ranks() const {
  std::vector<int> late;
  for (int member = 0; member < size(); ++member) {
    if (!has_reached(header(member).barriers_entered.load(std::memory_order_relaxed), barriers_)) {
      late.push_back(members_.global_ranks()[member]);
    }
  }
  return late;
}

}  // namespace roundel
