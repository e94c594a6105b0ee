#include "base/output_queue.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <vector>

namespace roundel::testing {
namespace {

using namespace std::chrono_literals;

std::string read_exactly(int descriptor, std::size_t bytes) {
  std::string text(bytes, '\0');
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = ::read(descriptor, text.data() + done, bytes - done);
    if (count <= 0) return text.substr(0, done);
    done += count;
  }
  return text;
}

class BlockedPipe : public ::testing::TestWithParam<OutputQueue::Writer> {};

TEST_P(BlockedPipe, StallsNoCallerAndTheDroppedMessagesAreCounted) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  static auto* const queues = new std::vector<OutputQueue*>;  // A queue is never destroyed.
  OutputQueue& queue = *queues->emplace_back(new OutputQueue(ends[1], GetParam(), 4, "{} lost\n"));

  // Reading one byte shows that the writer has taken the text, and leaves it blocked.
  const std::string flood(2 * static_cast<std::size_t>(::fcntl(ends[1], F_GETPIPE_SZ)), 'x');
  queue.push(flood, 1ms);
  ASSERT_EQ(read_exactly(ends[0], 1), "x");
  EXPECT_FALSE(queue.flush(1ms));
  EXPECT_FALSE(queue.push_if_idle("progress\n"));
  for (const char* line : {"kept\n", "first\n", "second\n"}) queue.push(line, 1h);

  EXPECT_TRUE(read_exactly(ends[0], flood.size() - 1) == flood.substr(1));
  ASSERT_TRUE(queue.flush(1h));
  EXPECT_TRUE(queue.push_if_idle("progress\n"));
  ASSERT_TRUE(queue.flush(1h));
  ::close(ends[1]);
  EXPECT_EQ(read_exactly(ends[0], 100), "kept\n2 lost\nprogress\n");
  ::close(ends[0]);
}

INSTANTIATE_TEST_SUITE_P(OutputQueue, BlockedPipe,
                         ::testing::Values(OutputQueue::Writer::on_demand,
                                           OutputQueue::Writer::resident));

}  // namespace
}  // namespace roundel::testing
