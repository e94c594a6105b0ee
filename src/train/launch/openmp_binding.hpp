// With OMP_PROC_BIND set, OpenMP binds the main thread to one core as soon as it is loaded. The
// rank would then count one core, and every thread that it started would inherit that one.
#pragma once

#include <omp.h>
#include <sched.h>

#include <array>
#include <vector>

namespace roundel::train {

/// Lets the calling thread run on all of OpenMP's places. OpenMP's own threads stay bound.
inline void undo_openmp_binding() {
  if (omp_get_num_places() == 0) return;
  std::array<cpu_set_t, 8> cores{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> numbers(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, numbers.data());
    for (const int number : numbers) CPU_SET_S(number, sizeof cores, cores.data());
  }
  ::sched_setaffinity(0, sizeof cores, cores.data());
}

}  // namespace roundel::train
