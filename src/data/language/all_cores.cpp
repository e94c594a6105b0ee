#include "data/language/all_cores.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <exception>
#include <vector>

#include "base/thread.hpp"

namespace roundel::data {
namespace {

/// Lets this thread run on any core, and returns how many that is. The kernel leaves out those that
/// a cpuset forbids, so Slurm's and containers' limits hold.
std::size_t unbind_this_thread() {
  std::array<cpu_set_t, 8> cores{};
  std::memset(cores.data(), 0xFF, sizeof cores);
  ::sched_setaffinity(0, sizeof cores, cores.data());
  if (::sched_getaffinity(0, sizeof cores, cores.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof cores, cores.data());
}

}  // namespace

std::size_t count_all_cores() {
  std::size_t count = 1;
  start_thread_without_signals("tokenize", [&] { count = unbind_this_thread(); }).join();
  return count;
}

void run_on_all_cores(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<std::size_t> next = 0;
  const auto serve = [&] {
    unbind_this_thread();
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        errors[index] = std::current_exception();
        next = count;
      }
    }
  };
  std::vector<std::thread> threads(std::min(count, count_all_cores()));
  for (std::thread& thread : threads) {
    try {
      thread = start_thread_without_signals("tokenize", serve);
    } catch (const std::system_error&) {
      if (!threads[0].joinable()) throw;  // Under a limit on threads, fewer of them do the work.
    }
  }
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace roundel::data
