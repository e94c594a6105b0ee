// What the driving thread does when its context fails: it says why, tells the other ranks, adds
// what each of them was doing, and tells the program. Only the rank that finds a fault logs it, so
// the first message of a job is the cause, and a large job does not repeat it.
#pragma once

#include <exception>

#include "comm/engine/job.hpp"

namespace roundel::detail {

struct SpreadFailure {
  std::exception_ptr error;  ///< What this rank's operations fail with.
  bool is_abort = false;
};

SpreadFailure spread_failure(Job& job, const std::exception_ptr& cause) noexcept;

}  // namespace roundel::detail
