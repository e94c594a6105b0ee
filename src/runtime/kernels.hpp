// The arithmetic that collectives need besides the exchange itself. Each call runs at once on the
// host, or is queued on a GPU's own stream.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/collective_kernels.hpp"
#include "runtime/device.hpp"
#include "runtime/elements.hpp"

namespace roundel {

/// Divides, scales and converts all the runs.
void convert(Device& device, std::span<const Conversion> runs, DataType from, DataType to,
             int divisor);
void launch_kernel(Device& device, const DeviceTask& body);
/// Returns the number of partial sums that suits a sum of so many terms, which is at least 1.
std::size_t partial_sum_count(const Device& device, std::size_t terms);

/// The GPU's side of those calls. The build links either cuda/collectives or no_gpu_kernels.cpp.
void convert_on_gpu(Stream stream, const Conversion* runs, std::size_t run_count, DataType from,
                    DataType to, int divisor);
void launch_on_gpu(Stream stream, const DeviceTask& body);

}  // namespace roundel
