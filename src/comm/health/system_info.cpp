// Collects what `roundel doctor` shows of one process: its host, libraries, GPUs and settings.
#include <fmt/core.h>

#include "base/text.hpp"
#include "comm/settings/settings.hpp"
#include "comm/transport/topology.hpp"
#include "packaging/mpi_version.hpp"
#include "roundel/errors.hpp"
#include "roundel/launch.hpp"
#include "runtime/gpu.hpp"
#include "runtime/nccl_communicator.hpp"

namespace roundel {
namespace {

std::string to_hex(const std::string& bytes) {
  std::string digits;
  for (const char byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return digits;
}

void list_gpus(SystemInfo& found) {
  try {
    found.nccl_version = loaded_nccl_version();
    const GpuInventory inventory = find_gpus();
    found.why_no_gpu = inventory.why_none;
    for (int ordinal = 0; ordinal < inventory.count; ++ordinal) {
      const GpuIdentity identity = identify_gpu(ordinal);
      found.gpus.push_back({to_hex(identity.uuid), identity.model});
    }
  } catch (const Error& error) {
    found.gpus.clear();
    found.why_no_gpu = error.what();
  }
}

}  // namespace

SystemInfo system_info(const Options& options) {
  const Settings settings = resolve_settings(options, process_environment());
  const Placement placement = find_placement(0, settings.options.host_name);
  SystemInfo found;
  found.host = placement.host;
  found.version = ROUNDEL_VERSION;
  found.mpi_version = name_of_loaded_mpi();
  found.cores = placement.cores;
  list_gpus(found);

  found.settings = job_wide_settings(settings.options);
  std::erase_if(found.settings,
                [](const auto& entry) { return !entry.first.starts_with("ROUNDEL_"); });
  for (const auto& [name, limit] :
       {std::pair{"ROUNDEL_STALL_WARNING", settings.options.stall_warning},
        {"ROUNDEL_TIMEOUT", settings.options.timeout},
        {"ROUNDEL_DEAD_AFTER", settings.options.dead_after}}) {
    found.settings[name] = limit == no_limit ? "no limit" : describe_duration(limit);
  }
  found.setting_faults = settings.errors;
  found.setting_faults.insert(found.setting_faults.end(), settings.warnings.begin(),
                              settings.warnings.end());
  return found;
}

BuildInfo build_info() { return {built_with_cuda(), built_nccl_version()}; }

SystemInfo look_around(const Options& options) { return system_info(options); }

}  // namespace roundel
