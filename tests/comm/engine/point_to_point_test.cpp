// The conformance suite: send and recv.
#include <set>

#include "comm/conformance.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

TEST_P(Collectives, MessagesMatchByTagAndInOrderBesideAWaitingCollective) {
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  const auto message = [](int sender, std::size_t bytes) {
    std::string text(bytes, static_cast<char>(sender + bytes % 100));
    for (std::size_t index = 0; index < bytes; index += 4099)
      text[index] = static_cast<char>(index);
    return text;
  };
  Work barrier;
  if (rank == 0) barrier = context.barrier_async();
#ifdef __SANITIZE_THREAD__
  // ThreadSanitizer is very slow to suppress its reports on Open MPI's writes to a large message.
  constexpr std::int64_t largest = 9'001;
#else
  constexpr std::int64_t largest = 2'700'001;
#endif
  const std::vector<std::int64_t> sizes{largest, 0, 7, 1025};
  std::vector<Buffer> sent;
  std::vector<Buffer> received;
  std::vector<Work> works;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    sent.emplace_back(message(rank, sizes[index]), DataType::uint8, Shape{sizes[index]},
                      any_stream());
    received.push_back(blank(DataType::uint8, {1, sizes[index]}));
    works.push_back(context.send_async(sent[index].tensor(), next, static_cast<int>(index % 2)));
  }
  for (const int index : {1, 3, 0, 2}) {
    works.push_back(context.recv_async(received[index].tensor(), previous, index % 2));
  }
  for (Work& work : works) finish(work, {nullptr});
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    EXPECT_TRUE(received[index].bytes() == message(previous, sizes[index])) << index;
  }
  rank == 0 ? barrier.wait() : context.barrier();
}

TEST_P(Collectives, ARecvFromAnyRankNamesItsSourceAndAMismatchReachesBothRanks) {
  const Buffer number = buffer_of({0.0L + rank});
  if (rank > 0) context.send(number.tensor(), 0, -5);
  std::set<int> sources;
  for (int turn = 1; rank == 0 && turn < size; ++turn) {
    const int source = context.recv(number.tensor(), Context::any_rank, -5);
    EXPECT_VALUES(number.values(), Values{0.0L + source});
    EXPECT_TRUE(sources.insert(source).second);
  }
  EXPECT_THROW(context.send(number.tensor(), Context::any_rank), UsageError);
  EXPECT_THROW(context.recv(number.tensor(), size), UsageError);

  const Buffer longer = buffer_of({8, 9});
  Work send = context.send_async(number.tensor(), (rank + 1) % size, 3);
  Work recv = context.recv_async(longer.tensor(), (rank + size - 1) % size, 3);
  for (Work* work : {&send, &recv}) {
    EXPECT_TRUE(mentions(error_from<MismatchError>([&] { work->wait(); }),
                         {"tag 3", "sends float32 [1]", "receives float32 [2]"}));
  }
  EXPECT_VALUES(longer.values(), Values{8, 9});
}

}  // namespace
}  // namespace roundel::testing
