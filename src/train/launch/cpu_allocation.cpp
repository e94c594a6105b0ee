#include "train/launch/cpu_allocation.hpp"

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include "train/launch/host_limits.hpp"

namespace roundel::train {
namespace {

/// Returns 0 if Slurm has not set the variable.
int slurm_count(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atoi(text) : 0;
}

}  // namespace

int default_threads(const Context& context, const HostLimits& limits) {
  // The margin keeps a share of 3 that was summed from fractions from becoming 2.
  int threads = static_cast<int>(context.core_share() + 1e-6);
  // OpenMP has read OMP_NUM_THREADS and OMP_THREAD_LIMIT.
  threads = std::min({threads, omp_get_max_threads(), omp_get_thread_limit()});
  for (const HostLimit& quota : limits.cores) {
    threads = std::min(threads, static_cast<int>(quota.amount / quota.ranks));
  }
  if (const int per_task = slurm_count("SLURM_CPUS_PER_TASK"); per_task > 0) {
    threads = std::min(threads, per_task);
  } else if (const int on_node = slurm_count("SLURM_CPUS_ON_NODE"); on_node > 0) {
    threads = std::min(threads, on_node / context.local_size());
  }
  return std::max(threads, 1);
}

void undo_openmp_binding() {
  if (omp_get_num_places() == 0) return;
  std::array<cpu_set_t, 8> cores{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> numbers(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, numbers.data());
    for (const int number : numbers) CPU_SET_S(number, sizeof cores, cores.data());
  }
  ::sched_setaffinity(0, sizeof cores, cores.data());
}

void shorten_openmp_spin() {
  if (omp_get_num_procs() == 1 || std::getenv("OMP_WAIT_POLICY") != nullptr ||
      std::getenv("GOMP_SPINCOUNT") != nullptr) {
    return;
  }
  // This spin is long enough to bridge the gap between two layers.
  ::setenv("GOMP_SPINCOUNT", "5000", /*overwrite=*/0);
  // The kernel's copy of the command is whole even if the dynamic loader was run by hand.
  std::vector<std::string> words;
  {
    std::ifstream command("/proc/self/cmdline");
    for (std::string word; std::getline(command, word, '\0');) words.push_back(word);
  }
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t index = 0; index < words.size(); ++index) arguments[index] = words[index].data();
  undo_openmp_binding();
  std::error_code ignored;  // If this fails, only the default spin remains.
  ::execv(std::filesystem::read_symlink("/proc/self/exe", ignored).c_str(), arguments.data());
}

}  // namespace roundel::train
