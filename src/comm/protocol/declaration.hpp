// Checks that all ranks declare the same gradients.
#pragma once

#include <string>
#include <vector>

#include "comm/protocol/request.hpp"

namespace roundel::protocol {

/// The error for the first difference between the ranks' lists of gradients; empty if none.
std::string compare_declarations(const std::vector<std::vector<Request>>& of_rank,
                                 const std::vector<std::string>& hosts);

}  // namespace roundel::protocol
