#include "comm/transport/patience.hpp"

#include <thread>

namespace roundel {

void poll_until(Supervisor& supervisor, const std::function<bool()>& done,
                const std::function<std::vector<int>()>& late_ranks) {
  const auto sleep = [](Duration waited) { std::this_thread::sleep_for(pause_after(waited)); };
  wait_until(supervisor, done, sleep,
             [&] { return late_ranks ? late_ranks() : std::vector<int>{}; });
}

bool poll_briefly(Supervisor& supervisor, const std::function<bool()>& done) {
  const Clock::time_point limit = Clock::now() + supervision_period / 2;
  bool finished = false;
  poll_until(supervisor, [&] { return (finished = done()) || Clock::now() >= limit; });
  return finished;
}

void poll_for_at_most(Duration limit, const std::function<bool()>& done) {
  for (AwakeClock clock; !done() && clock.elapsed() < limit;) {
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace roundel
