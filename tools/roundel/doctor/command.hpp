// The flags of `roundel doctor`.
#pragma once

#include "roundel/common/command.hpp"
#include "roundel/doctor/doctor.hpp"

namespace roundel::tool {

inline Action declare_doctor(CLI::App& flags) {
  const auto json = std::make_shared<bool>();
  flags.add_flag("--json", *json, "Print JSON instead of tables");
  flags.footer("Exit status: 0 no faults; 1 faults; 2 bad flags, or a launch that cannot work.");
  return
      [json](const Invocation&) { return run_doctor(tool_options(), *json) ? 0 : status_failed; };
}

}  // namespace roundel::tool
