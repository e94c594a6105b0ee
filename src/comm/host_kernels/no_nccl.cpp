// Stands in for cuda/nccl in a build without NCCL.
#include <stdexcept>

#include "runtime/nccl_communicator.hpp"

namespace roundel {

int built_nccl_version() { return 0; }
std::string loaded_nccl_version() { return {}; }
std::string new_nccl_id(bool) { throw std::logic_error("this build has no NCCL"); }

std::unique_ptr<NcclCommunicator> open_nccl_communicator(const std::string&, int, int, int,
                                                         Device&) {
  throw std::logic_error("this build has no NCCL");
}

}  // namespace roundel
