#include "train/config/additions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "models/models.hpp"

namespace roundel::train {
namespace {

struct Offer {
  Additions own;
  std::vector<models::Model> models = models::all_models();
};

Offer& offer() {
  static Offer one;
  return one;
}

}  // namespace

void set_additions(Additions additions) {
  std::vector<models::Model> offered = additions.models;
  for (const models::Model& model : models::all_models()) {
    if (std::ranges::count(offered, model.name, &models::Model::name) == 0)
      offered.push_back(model);
  }
  offer() = {std::move(additions), std::move(offered)};
}

const std::vector<models::Model>& offered_models() { return offer().models; }

const models::Model& default_model() {
  return offer().own.models.empty() ? *models::find_model("cnn") : offer().models.front();
}

std::unique_ptr<data::Dataset> open_own_data(const std::string& path, data::Split split) {
  auto dataset = offer().own.open_data ? offer().own.open_data(path, split) : nullptr;
  if (!dataset) return nullptr;
  const nn::Extent extent = dataset->extent();
  if (dataset->size() == 0 || std::min({extent.channels, extent.height, extent.width}) < 1) {
    throw data::InputError(path, "the program's data set has no samples, or empty ones");
  }
  const std::vector<std::int32_t>& labels = dataset->labels();
  const auto bad = std::ranges::find_if(
      labels, [](std::int32_t label) { return label < 0 || label >= data::most_classes; });
  if (bad != labels.end()) {
    throw data::InputError(
        path, fmt::format("sample {} of the program's data set has the label {}, outside 0 to {}",
                          bad - labels.begin(), *bad, data::most_classes - 1));
  }
  return dataset;
}

}  // namespace roundel::train
