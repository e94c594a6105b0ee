// Stands in for cuda/nccl in a build without NCCL.
#include <stdexcept>

#include "runtime/nccl_communicator.hpp"

namespace roundel {

int built_nccl_version() { return 0; }
std::string device_group_version() { return {}; }
std::string new_device_group_id(bool) { throw std::logic_error("this build has no NCCL"); }

std::unique_ptr<DeviceGroup> open_device_group(const std::string&, int, int, int, Device&) {
  throw std::logic_error("this build has no NCCL");
}

}  // namespace roundel
