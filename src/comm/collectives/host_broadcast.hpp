// Broadcast of host memory, a chunk at a time: from the root to its neighbourhood's first member,
// along the first lane, and from there to every neighbour.
#pragma once

#include "comm/transport/fabric.hpp"
#include "runtime/segments.hpp"

namespace roundel {

void broadcast_on_host(Fabric& fabric, const Segments& tensors, int root);

}  // namespace roundel
