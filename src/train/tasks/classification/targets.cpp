#include "train/tasks/classification/targets.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "data/formats/strings.hpp"

namespace roundel::train {

ClassNames reorder_targets(data::DatasetView::Contents& contents, const ClassNames& known,
                           const std::string& owner, nn::Loss loss) {
  const ClassNames& names = contents.class_names;
  std::vector<int> places = match_classes(names, known);
  // A single number needs no name to be told from others.
  if (loss == nn::Loss::mse && names.size() == 1 && known.size() == 1) places = {0};
  const auto unknown = std::ranges::find_if(places, [](int place) { return place < 0; });
  if (unknown != places.end()) {
    throw data::InputError(
        contents.label_source,
        fmt::format("has targets for {}, which {} does not have. Its outputs are {}",
                    data::quoted_excerpt(names[unknown - places.begin()]), owner,
                    list_classes(known)));
  }
  if (loss == nn::Loss::mse && names.size() < known.size()) {
    throw data::InputError(contents.label_source,
                           fmt::format("has targets for {}, but the outputs of {} are {}",
                                       list_classes(names), owner, list_classes(known)));
  }
  std::vector<float> targets(contents.shared_labels.size() * known.size());
  for (std::size_t at = 0; at < contents.shared_targets.size(); ++at) {
    targets[at / names.size() * known.size() + places[at % names.size()]] =
        contents.shared_targets[at];
  }
  ClassNames absent;
  for (int place = 0; place < std::ssize(known); ++place) {
    if (std::ranges::count(places, place) == 0) absent.push_back(known[place]);
  }
  contents.shared_targets = std::move(targets);
  contents.target_count = static_cast<int>(known.size());
  contents.class_names = known;
  return absent;
}

std::unique_ptr<data::Dataset> with_one_hot_targets(const data::SharedDataset& dataset,
                                                    int classes) {
  data::DatasetView::Contents contents = data::DatasetView::contents_of(*dataset);
  contents.target_count = classes;
  contents.targets.resize(dataset->size() * classes);
  for (std::int64_t index = 0; index < dataset->size(); ++index) {
    contents.targets[index * classes + contents.shared_labels[index]] = 1;
  }
  return std::make_unique<data::DatasetView>(dataset, std::move(contents));
}

void check_targets(const data::Dataset& dataset, int outputs, nn::Loss loss) {
  if (dataset.target_count() == 0) {
    throw data::InputError(dataset.label_source(),
                           "gives each sample a class, but --loss mse needs numbers. Give a CSV "
                           "file of images and numbers, or safetensors with float labels");
  }
  if (dataset.target_count() != outputs) {
    throw data::InputError(dataset.label_source(),
                           fmt::format("has {} targets a sample, but the model has {} outputs",
                                       dataset.target_count(), outputs));
  }
  const data::SharedArray<float>& targets = dataset.shared_targets();
  const auto bad = std::ranges::find_if(targets, [&](float target) {
    return !std::isfinite(target) || (loss != nn::Loss::mse && (target < 0 || target > 1));
  });
  if (bad == targets.end()) return;
  throw data::InputError(
      dataset.position((bad - targets.begin()) / outputs),
      fmt::format("has the target {}, but targets must be {}", *bad,
                  loss == nn::Loss::mse ? "finite" : "from 0 to 1 unless --loss is mse"));
}

std::vector<float> target_means(const data::Dataset& dataset) {
  std::vector<double> means(dataset.target_count());
  for (std::size_t at = 0; at < dataset.shared_targets().size(); ++at) {
    means[at % means.size()] += dataset.shared_targets()[at] / static_cast<double>(dataset.size());
  }
  return {means.begin(), means.end()};
}

double target_variance(const data::Dataset& dataset) {
  const std::vector<float> means = target_means(dataset);
  double sum = 0;
  for (std::size_t at = 0; at < dataset.shared_targets().size(); ++at) {
    sum += std::pow(dataset.shared_targets()[at] - means[at % means.size()], 2.0);
  }
  return sum / static_cast<double>(dataset.shared_targets().size());
}

}  // namespace roundel::train
