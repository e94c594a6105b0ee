#include "train/config/table/additions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "models/models.hpp"

namespace roundel::train {
namespace {

struct Registry {
  Additions own;
  std::vector<models::Model> models = models::all_models();
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

void set_additions(Additions additions) {
  std::vector<models::Model> offered = additions.models;
  for (const models::Model& model : models::all_models()) {
    if (std::ranges::count(offered, model.name, &models::Model::name) == 0)
      offered.push_back(model);
  }
  registry() = {std::move(additions), std::move(offered)};
}

const std::vector<models::Model>& available_models() { return registry().models; }

const models::Model& default_model() {
  return registry().own.models.empty() ? *models::find_model("cnn") : registry().models.front();
}

std::unique_ptr<data::Dataset> open_own_data(const std::string& path, data::Split split) {
  auto dataset = registry().own.open_data ? registry().own.open_data(path, split) : nullptr;
  if (!dataset) return nullptr;
  const nn::SampleShape shape = dataset->extent();
  if (dataset->size() == 0 || std::min({shape.channels, shape.height, shape.width}) < 1) {
    throw data::InputError(path, "the program's data set has no samples, or empty ones");
  }
  const std::vector<std::int32_t>& labels = dataset->labels();
  const auto bad = std::ranges::find_if(
      labels, [](std::int32_t label) { return label < 0 || label >= data::max_classes; });
  if (bad != labels.end()) {
    throw data::InputError(
        path, fmt::format("sample {} of the program's data set has the label {}, outside 0 to {}",
                          bad - labels.begin(), *bad, data::max_classes - 1));
  }
  if (std::ssize(dataset->targets()) != dataset->size() * dataset->target_count()) {
    throw data::InputError(
        path,
        fmt::format("the program's data set has {} targets, and not {} for each of its {} samples",
                    dataset->targets().size(), dataset->target_count(), dataset->size()));
  }
  return dataset;
}

}  // namespace roundel::train
