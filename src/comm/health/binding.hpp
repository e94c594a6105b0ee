// Notices when a launcher has confined the ranks to a few cores while others lie idle.
#pragma once

#include <string>
#include <vector>

#include "comm/transport/topology.hpp"

namespace roundel {

/// Names the first host with cores to spare, and the flag that frees them. Empty if there is none.
std::string find_binding_hint(const std::vector<Placement>& of_rank);

}  // namespace roundel
