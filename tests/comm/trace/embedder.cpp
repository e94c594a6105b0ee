// A program with spans of its own, for timeline_test.py. Its argument is how it ends: close, abort,
// or twice, which first opens a second context.
#include <chrono>
#include <cstdio>
#include <roundel/roundel.hpp>
#include <thread>

int main(int argc, char** argv) try {
  using Clock = std::chrono::steady_clock;
  const std::string ending = argc > 1 ? argv[1] : "close";
  roundel::Context context;
  const Clock::time_point start = Clock::now();
  if (auto set = context.subset({1, 0})) set->barrier("in the set");
  if (ending == "twice") roundel::Context(MPI_COMM_WORLD).barrier("in the second");

  const std::string hostile =
      "</script>\"\\\n\x01 \xC3\xA9\xF0\x9F\x98\x80 \xFF\xC0\x80\xED\xA0\x80\xE2\x82";
  std::vector<float> values(25);
  context.allreduce(values, roundel::Reduction::sum, hostile);
  context.add_span(hostile, start, Clock::now(), hostile);
  for (int turn = 0; turn < 20; ++turn) {
    const Clock::time_point arrived = Clock::now();
    context.barrier();
    context.add_span("meeting", arrived, Clock::now());
  }
  if (ending != "abort") return 0;
  if (context.rank() == 1) {
    context.abort("on purpose");
    std::this_thread::sleep_for(std::chrono::minutes(1));  // Its exit would have rank 0 killed.
  }
  context.barrier();
  return 0;
} catch (const roundel::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 3;
}
