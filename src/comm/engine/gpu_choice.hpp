// Gives each rank its GPU, and has the ranks agree on whether to use GPUs at all.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/log.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/topology.hpp"
#include "roundel/options.hpp"
#include "runtime/device.hpp"

namespace roundel::detail {

struct GpuChoice {
  std::unique_ptr<Device> device;
  int ordinal = -1;
  std::string model;
  // These hold for the whole job.
  bool shared = false;
  bool mpi_takes_device_pointers = false;
  std::string why_no_nccl;
};

/// Collective. Nothing means the host; a GPU that is required but missing is a SettingError.
std::optional<GpuChoice> choose_gpu(const Communicator& ranks, const Topology& topology,
                                    const Options& options, const Log& log);

}  // namespace roundel::detail
