// Checks and arranges the targets of --loss bce and mse, of which a sample has one for each output.
// Failures are InputErrors.
#pragma once

#include <string>
#include <vector>

#include "data/loader/dataset_view.hpp"
#include "nn/maths/dense_losses.hpp"
#include "train/tasks/class_matching.hpp"

namespace roundel::train {

/// Puts the targets in the order of `known`, the outputs of `owner`. Under bce, a class that the
/// data never names is absent from every sample. Returns the names of those.
ClassNames reorder_targets(data::DatasetView::Contents& contents, const ClassNames& known,
                           const std::string& owner, nn::Loss loss);

/// Gives each sample the target 1 for its label, and 0 for the other classes.
std::unique_ptr<data::Dataset> with_one_hot_targets(const data::SharedDataset& dataset,
                                                    int classes);

void check_targets(const data::Dataset& dataset, int outputs, nn::Loss loss);

std::vector<float> target_means(const data::Dataset& dataset);
/// The mean squared error of always predicting those means.
double target_variance(const data::Dataset& dataset);

}  // namespace roundel::train
