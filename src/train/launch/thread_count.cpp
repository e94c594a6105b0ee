#include "train/launch/thread_count.hpp"

#include <omp.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

namespace roundel::train {
namespace {

/// 0 if Slurm has not set it.
int slurm_count(const char* variable) {
  const char* text = std::getenv(variable);
  int count = 0;
  if (text != nullptr) std::from_chars(text, text + std::strlen(text), count);
  return count;
}

}  // namespace

int default_threads(const Context& context, std::span<const HostLimit> quotas) {
  // The margin keeps a share of 3 that was summed from fractions from becoming 2.
  int threads = static_cast<int>(context.core_share() + 1e-6);
  // OpenMP has read OMP_NUM_THREADS and OMP_THREAD_LIMIT.
  threads = std::min({threads, omp_get_max_threads(), omp_get_thread_limit()});
  for (const HostLimit& quota : quotas) {
    threads = std::min(threads, static_cast<int>(quota.amount / quota.ranks));
  }
  if (const int per_task = slurm_count("SLURM_CPUS_PER_TASK"); per_task > 0) {
    threads = std::min(threads, per_task);
  } else if (const int on_node = slurm_count("SLURM_CPUS_ON_NODE"); on_node > 0) {
    threads = std::min(threads, on_node / context.local_size());
  }
  return std::max(threads, 1);
}

}  // namespace roundel::train
