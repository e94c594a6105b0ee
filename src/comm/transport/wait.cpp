#include "comm/transport/wait.hpp"

#include <thread>

namespace roundel {

void poll_until(WaitPolicy& wait_policy, const std::function<bool()>& done,
                const std::function<std::vector<int>()>& late_ranks) {
  const auto sleep = [](Duration waited) { std::this_thread::sleep_for(backoff_after(waited)); };
  wait_until(wait_policy, done, sleep,
             [&] { return late_ranks ? late_ranks() : std::vector<int>{}; });
}

bool poll_briefly(WaitPolicy& wait_policy, const std::function<bool()>& done) {
  const Clock::time_point limit = Clock::now() + wait_check_period / 2;
  bool finished = false;
  poll_until(wait_policy, [&] { return (finished = done()) || Clock::now() >= limit; });
  return finished;
}

void poll_for_at_most(Duration limit, const std::function<bool()>& done) {
  for (AwakeClock clock; !done() && clock.elapsed() < limit;) {
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace roundel
