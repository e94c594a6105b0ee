// A data set that gives some or all of another's samples, perhaps with other labels or names.
#pragma once

#include <memory>
#include <vector>

#include "roundel/train/dataset.hpp"

namespace roundel::data {

using SharedDataset = std::shared_ptr<const Dataset>;

class DatasetView : public Dataset {
 public:
  using Dataset::Contents;

  /// Sample i is the inner set's `indices[i]`, or its sample i if there are no indices.
  DatasetView(SharedDataset inner, Contents contents, std::vector<std::int64_t> indices = {})
      : Dataset(std::move(contents)), inner_(std::move(inner)), indices_(std::move(indices)) {}

  /// Copies what a data set says of itself, for a view to change. The labels and targets are
  /// in the shared arrays.
  static Contents contents_of(const Dataset& dataset);

  void read(std::int64_t index, std::byte* target) const override {
    inner_->read(inner_index(index), target);
  }
  void read_augmented(std::int64_t index, std::uint64_t key, std::byte* target) const override {
    inner_->read_augmented(inner_index(index), key, target);
  }
  bool is_costly_to_read() const override { return inner_->is_costly_to_read(); }
  std::string position(std::int64_t index) const override {
    return inner_->position(inner_index(index));
  }

 protected:
  const Dataset& inner() const { return *inner_; }
  std::int64_t inner_index(std::int64_t index) const {
    return indices_.empty() ? index : indices_[index];
  }

 private:
  SharedDataset inner_;
  std::vector<std::int64_t> indices_;
};

struct HeldOutSplit {
  std::unique_ptr<Dataset> training;
  std::unique_ptr<Dataset> validation;
};

/// Holds out that share of each class. The choice follows from the labels alone, so it is the same
/// for any seed and any number of ranks. Throws InputError if a class is too small to split.
HeldOutSplit hold_out(const SharedDataset& dataset, double share);

}  // namespace roundel::data
