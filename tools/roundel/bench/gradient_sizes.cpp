#include "roundel/bench/gradient_sizes.hpp"

#include "models/models.hpp"

namespace roundel::tool {

std::vector<std::string> benchmark_models() {
  std::vector<std::string> names;
  for (const models::Model& model : models::all_models()) names.push_back(model.name);
  return names;
}

std::vector<std::int64_t> gradient_sizes(const std::string& model) {
  std::vector<std::int64_t> sizes;
  for (const nn::Parameter& parameter : models::parameter_shapes(model)) {
    if (parameter.role == nn::Role::statistic) continue;
    sizes.push_back(static_cast<std::int64_t>(parameter.count()));
  }
  return sizes;
}

}  // namespace roundel::tool
