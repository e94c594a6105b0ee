// Ends the whole job after a failure. The library only reports one; this is what acts on it, from
// whichever thread hears first, so it does not matter what the main thread is doing.
#pragma once

#include <string>

#include "roundel/options.hpp"

namespace roundel::train {

/// Prints the message, unless another thread is ending the job already. Users' text in it must be
/// printable.
[[noreturn]] void end_job(const std::string& message);

/// For Options::on_failure while MPI is running.
[[noreturn]] void end_job_after(const Failure& failure);
/// For Options::on_failure while MPI starts or ends. The launcher ends the other ranks.
[[noreturn]] void end_process_after(const Failure& failure);

inline Options on_failure(void (*handler)(const Failure&)) {
  Options options;
  options.on_failure = handler;
  return options;
}

}  // namespace roundel::train
