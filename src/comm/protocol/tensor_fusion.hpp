// Tensor fusion: decides which of the operations that became ready together share one transfer.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "comm/protocol/request.hpp"

namespace roundel::protocol {

/// Groups positions in `ready` into transfers of at most `threshold` bytes. An operation larger
/// than that travels alone. Equal input gives equal groups, so the ranks need not compare them.
std::vector<std::vector<std::size_t>> fuse(std::span<const Signature* const> ready,
                                           std::size_t threshold);

}  // namespace roundel::protocol
