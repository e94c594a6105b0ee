// Labelled samples of one shape, whatever file they come from.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "roundel/train/input_error.hpp"
#include "roundel/train/random.hpp"
#include "roundel/train/samples.hpp"
#include "roundel/train/shared_array.hpp"

namespace roundel::data {

/// Limits that keep a damaged header or label from sizing a huge allocation.
constexpr std::int64_t max_sample_elements = std::int64_t{1} << 24;
constexpr int max_classes = 1'000'000;
// The names in release 0.1.0.
constexpr std::int64_t most_sample_elements = max_sample_elements;
constexpr int most_classes = max_classes;

/// One sample cannot be read, but the others may be. Training goes on without it.
class CorruptSample : public InputError {
 public:
  using InputError::InputError;
};

/// Never empty. Any thread may call any method.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// Names of the files that hold the samples and the labels, for messages.
  const std::string& source() const { return contents_.source; }
  const std::string& label_source() const { return contents_.label_source; }
  std::int64_t size() const { return static_cast<std::int64_t>(shared_labels().size()); }
  nn::SampleShape extent() const { return contents_.extent; }
  nn::SampleType type() const { return contents_.type; }
  /// Each is at least 0 and less than max_classes.
  const std::vector<std::int32_t>& labels() const { return shared_labels().as_vector(); }
  /// In UTF-8, by label. Empty if the classes have no names.
  const std::vector<std::string>& class_names() const { return contents_.class_names; }
  /// For --loss bce and mse, each sample has this many targets, one for each output. The labels
  /// are then not used. With 0 it has a label instead.
  int target_count() const { return contents_.target_count; }
  /// The targets of all samples, end to end.
  const std::vector<float>& targets() const { return shared_targets().as_vector(); }
  /// These give the same values. A built-in data set has them in a file that a node's ranks share,
  /// of which labels() and targets() would make a copy.
  const SharedArray<std::int32_t>& shared_labels() const { return contents_.shared_labels; }
  const SharedArray<float>& shared_targets() const { return contents_.shared_targets; }
  /// Names a sample in messages and in `roundel eval`.
  virtual std::string position(std::int64_t index) const {
    return source() + ", sample " + std::to_string(index);
  }

  /// Writes a sample's elements in channel, row, column order. Throws CorruptSample to have it
  /// skipped; any other exception ends the run.
  virtual void read(std::int64_t index, std::byte* target) const = 0;
  /// The same with random changes, for training. They must be a pure function of `key`, such as
  /// nn::random_uniform(key, 0), which differs for each sample and epoch.
  virtual void read_augmented(std::int64_t index, std::uint64_t /*key*/, std::byte* target) const {
    read(index, target);
  }
  /// Reads a sample, augmented if there is a key, and its targets. Only an augmentation that
  /// changes the targets, as mixup does, need override this.
  virtual void read_with_targets(std::int64_t index, std::optional<std::uint64_t> key,
                                 std::byte* sample, float* own_targets) const {
    key ? read_augmented(index, *key, sample) : read(index, sample);
    std::copy_n(shared_targets().begin() + index * target_count(), target_count(), own_targets);
  }
  /// Whether read() is work enough, as decoding is, to be worth several threads.
  virtual bool is_costly_to_read() const { return false; }

 protected:
  struct Contents {
    std::string source;
    std::string label_source;
    nn::SampleShape extent;
    nn::SampleType type = nn::SampleType::pixel;
    std::vector<std::int32_t> labels;
    std::vector<std::string> class_names = {};
    int target_count = 0;
    std::vector<float> targets = {};
    /// Each of these counts only if the vector above is empty.
    SharedArray<std::int32_t> shared_labels = {};
    SharedArray<float> shared_targets = {};
  };
  explicit Dataset(Contents contents) : contents_(std::move(contents)) {
    if (!contents_.labels.empty()) contents_.shared_labels = std::move(contents_.labels);
    if (!contents_.targets.empty()) contents_.shared_targets = std::move(contents_.targets);
  }

 private:
  Contents contents_;
};

enum class Split : std::uint8_t { training, validation };

}  // namespace roundel::data
