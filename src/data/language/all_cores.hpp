// Runs work on all the cores that the job may use, even in a rank that mpirun has bound to one.
#pragma once

#include <cstddef>
#include <functional>

namespace roundel::data {

std::size_t count_all_cores();

/// Calls `work` for each index below `count`. If calls throw, the first by index is rethrown.
void run_on_all_cores(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace roundel::data
