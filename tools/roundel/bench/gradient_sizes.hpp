// The gradient tensors of the built-in models, as workloads for `roundel bench`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace roundel::tool {

std::vector<std::string> benchmark_models();

/// The number of elements in each of the model's parameters, in the order of its forward pass.
/// Empty if no model has that name.
std::vector<std::int64_t> gradient_sizes(const std::string& model);

}  // namespace roundel::tool
