// The flags of `roundel run`.
#pragma once

#include "roundel/common/command.hpp"
#include "roundel/run/run.hpp"

namespace roundel::tool {

inline Action declare_run(CLI::App& flags) {
  const auto args = std::make_shared<RunArguments>();
  flags
      .add_option("--restarts", args->restarts,
                  "How many times in a row without a newer checkpoint. Default: 3")
      ->check(in_range(0, 1'000'000));
  flags
      .add_option("--pause", args->pause_seconds,
                  "Seconds before the first restart, doubling up to a minute. Default: 1")
      ->check(in_range(0.0, 86400.0));
  flags.allow_extras();
  flags.footer(
      "Example: roundel run --restarts 5 -- mpirun -np 8 train --out runs/a\n"
      "Status 2 (bad input) and 75 (stopped on request) are passed on, not retried.\n"
      "Ctrl-C saves and stops the job. A second Ctrl-C quits at once.");
  return [args, &flags](const Invocation& invocation) {
    if (flags.remaining_size() > 0) {
      throw UsageError("run does not take " + flags.remaining()[0] +
                       ". The launcher's command goes after --");
    }
    args->command = invocation.passed_on;
    return run_with_restarts(*args);
  };
}

}  // namespace roundel::tool
