// NCCL's types and its way of reducing them, which is coarser than the library's on the host: each
// step rounds to the element type, and min and max ignore a NaN.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <string>
#include <vector>

namespace roundel::gpu_double {

/// These three report a violation for a type or an operator that the double lacks.
std::size_t size_of(ncclDataType_t type);
std::string name_of(ncclDataType_t type);
std::string name_of(ncclRedOp_t operation);

/// `inputs` holds the bytes of each rank.
void reduce(const std::vector<std::string>& inputs, ncclDataType_t type, ncclRedOp_t operation,
            std::byte* output);

}  // namespace roundel::gpu_double
