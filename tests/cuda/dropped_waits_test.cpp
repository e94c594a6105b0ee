// Finds every place where the library waits for the GPU, removes each in turn, and expects the
// conformance suite to notice.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <iostream>
#include <map>
#include <set>
#include <sstream>

#include "support/launch.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

std::string program() { return from_build("ROUNDEL_TEST_DOUBLE_CONFORMANCE"); }

/// Some of the tests. Two ranks are enough to reach every wait.
struct Stage {
  Finished run(const std::string& variables) const {
    return run_on_ranks(
        2,
        "timeout " + std::to_string(seconds) + ' ' + program() + " --gtest_filter='" + filter + "'",
        "ROUNDEL_TEST_CUDA_AWARE_MPI=1 " + variables);
  }

  std::string filter;
  int seconds = 110;  ///< A dropped wait may end in a deadlock.
};

struct Frame {
  std::string function;
  std::string callee;  ///< Empty for an indirect call.
};

/// The name inside the first <...> of a line of objdump's, without parameters or offset.
std::string name_in(std::string line) {
  const std::string anonymous = "(anonymous namespace)::";
  if (const auto at = line.find(anonymous); at != std::string::npos) {
    line.erase(at, anonymous.size());
  }
  const std::size_t start = line.find('<') + 1;
  return line.substr(start, line.find_first_of("(+>", start) - start);
}

/// `address` is that of a call instruction's last byte.
const Frame& frame_at(const std::string& address) {
  static std::map<std::string, Frame> known;
  const auto [entry, is_new] = known.try_emplace(address);
  if (!is_new) return entry->second;
  constexpr int direct_call_length = 5;
  const std::uint64_t end = std::stoull(address, nullptr, 16) + 1;
  std::istringstream lines(
      run_shell("objdump -dC --start-address=" + std::to_string(end - direct_call_length) +
                " --stop-address=" + std::to_string(end) + ' ' + program())
          .output);
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with(">:")) entry->second.function = name_in(line);
    if (mentions(line, {":\te8 ", "call"})) entry->second.callee = name_in(line);
  }
  return entry->second;
}

/// Whether a function only passes on its callers' waits.
bool is_wrapper(const std::string& function) {
  constexpr std::array marks{"roundel::cuda::", "::poll_", "::wait_until", "::await"};
  if (function.find("CachingAllocator") != std::string::npos) return false;
  return function.starts_with("std::") || function.starts_with("cuda") ||
         std::any_of(marks.begin(), marks.end(),
                     [&](const char* mark) { return function.find(mark) != std::string::npos; });
}

/// The values of ROUNDEL_TEST_DROP_WAIT, by a description of the wait.
std::map<std::string, std::set<std::string>> find_waits(const std::string& listing) {
  const std::string prefix = "gpu double: wait ";
  std::map<std::string, std::set<std::string>> waits;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(prefix) == std::string::npos) continue;
    std::istringstream words(line.substr(line.find(prefix) + prefix.size()));
    std::string call;
    std::string address;
    words >> call;
    while (words >> address && is_wrapper(frame_at(address).function)) continue;
    const Frame& frame = frame_at(address);
    // A function that ends in its wait jumps there and leaves no frame, so the one found is its
    // caller's; all such callers share that one wait.
    const bool jumped = !frame.callee.empty() && !is_wrapper(frame.callee);
    const std::string place = jumped ? frame.callee : frame.function + " at " + address;
    if (place.starts_with("roundel::testing::")) continue;
    // These queries guard no data: without them the allocator waits for the GPU instead.
    if (call.ends_with("Query") && place.find("CachingAllocator") != std::string::npos) continue;
    waits[(call + " in ").append(place)].insert((call + ':').append(address));
  }
  return waits;
}

TEST(DroppedWaits, RemovingAnyOneWaitOfTheLibraryFailsATest) {
  std::array<Stage, 3> stages{{{"OnTheDouble.*"}, {"*/NcclOneNode"}, {"*MpiLastAlone"}}};
  std::string listing;
  for (Stage& stage : stages) {
    const std::time_t start = std::time(nullptr);
    const Finished whole = stage.run("ROUNDEL_TEST_LIST_WAITS=1");
    ASSERT_EQ(whole.status, 0) << whole.output;
    listing += whole.output;
    // Well above what this machine needs just now, so that a slow run is not taken for a deadlock.
    stage.seconds = 3 * static_cast<int>(std::time(nullptr) - start + 1);
  }
  const auto waits = find_waits(listing);
  EXPECT_GE(waits.size(), 14) << "some waits are no longer reached or told apart";

  for (const auto& [description, names] : waits) {
    std::string variable = "ROUNDEL_TEST_DROP_WAIT=";
    for (const std::string& name : names) variable += name + ',';
    Finished job = stages[0].run(variable);
    for (std::size_t next = 1; job.status == 0 && next < stages.size(); ++next) {
      job = stages[next].run(variable);
    }
    EXPECT_NE(job.status, 0) << "no test needs " << description;
    const std::size_t failure = job.output.find(" failed ");
    std::cout << description << ':'
              << (failure == std::string::npos
                      ? " status " + std::to_string(job.status)
                      : job.output.substr(failure, job.output.find(" at ", failure) - failure))
              << '\n'
              << std::flush;
  }
}

}  // namespace
}  // namespace roundel::testing
