// A task is what a model is trained to do. It opens the data, turns loaded samples into the
// network's batch, computes the loss, and names and formats the metrics. The rest of the trainer
// calls this interface, and never asks which task is running.
//
// To add a task, make a folder NAME here that defines `const Task& NAME_task()`, and add NAME to
// the list in meson.build. A model selects the task by that name, in models::Model::task.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/loader/data_loader.hpp"
#include "nn/network.hpp"
#include "roundel/order.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::train {

/// Sums over the samples of all ranks, from which a task computes its metrics.
struct Score {
  double loss_sum = 0;
  /// Under --loss bce and mse these two hold other sums, which nn/maths/dense_losses.hpp lists.
  double correct = 0;
  double in_top_five = 0;
  /// How many labels or tokens those three cover. Steps whose loss was not finite are left out.
  double targets = 0;
  std::int64_t samples = 0;
  std::int64_t corrupt = 0;  ///< How many of the samples could not be read.

  double loss() const { return loss_sum / targets; }
  double accuracy() const { return correct / targets; }
  double top_five_accuracy() const { return in_top_five / targets; }

  Score since(const Score& earlier) const {
    return {loss_sum - earlier.loss_sum,       correct - earlier.correct,
            in_top_five - earlier.in_top_five, targets - earlier.targets,
            samples - earlier.samples,         corrupt - earlier.corrupt};
  }
};

/// A figure in metrics.jsonl or summary.json. Without a value it is written as null.
struct Metric {
  std::string name;
  std::optional<double> value;
};

/// Writes the values of one of a graph's parameters, from element `first` on.
using WeightReader =
    std::function<void(std::size_t parameter, std::size_t first, std::span<float>)>;

/// A task has no state: one object serves the whole process, and TaskData holds what it opens.
class Task {
 public:
  virtual ~Task() = default;

  // Flags and data.

  /// Whether the task also takes a flag whose row names another task, such as "--image-size".
  virtual bool accepts_flag(std::string_view /*flag*/) const { return false; }
  /// Opens the data sets, and sets the number of outputs. `stored` describes the weights that the
  /// run starts from, if there are any. Throws InputError. Callers use open_task_data().
  virtual TaskData open(const Flags& flags, const ModelDescription& stored) const = 0;
  /// The task that scores samples of this type under these flags. A task overrides this if --loss,
  /// or a program's own reader, may call for another.
  virtual const Task& task_for_samples(const Flags& /*flags*/, nn::SampleType /*type*/) const {
    return *this;
  }
  /// Throws InputError about --model unless `graph` ends in what the loss needs. By default that is
  /// one value for each of the `outputs`.
  virtual void check_output(const nn::Graph& graph, int outputs, const std::string& model) const;
  /// Throws InputError unless `graph` can read the samples in `share`, which is this rank's part of
  /// the checking. By default only their type is checked.
  virtual void check_samples(const data::Dataset& dataset, SampleRange share,
                             const nn::Graph& graph, const std::string& model) const;

  // The training step.

  /// Presents loaded samples to the network, without copying them.
  virtual nn::HostBatch make_batch(const data::Batch& loaded, nn::SampleType type) const;
  /// Follows the forward pass. It writes the batch's `totals` and, in training, the gradient of
  /// each of the network's outputs. The default is the cross-entropy with the labels.
  virtual void loss(nn::Backend& /*backend*/, const nn::Network& network,
                    const nn::LossOptions& options, nn::DeviceSpan<float> totals) const {
    network.cross_entropy(options, totals);
  }

  // Saved models.

  /// Opens the weights that come with --model. Only rank 0 calls this. Without a reader, they are
  /// random or those of --init-from. Throws InputError.
  virtual WeightReader open_weights(const Flags& /*flags*/, const nn::Graph& /*graph*/) const {
    return {};
  }
  /// Fills in, from the model of --init-from, the sizes that no flag gives.
  virtual void inherit_sizes(const ModelDescription& /*stored*/, Flags& /*flags*/) const {}
  /// Fills in the flags for the sizes that the data has chosen, so that checkpoints record them.
  virtual void record_sizes(const nn::Graph& /*graph*/, int /*outputs*/, Flags& /*flags*/) const {}
  /// Opens the training data alone, to describe a checkpoint of Roundel 0.1.0. Only one rank calls
  /// this, so it must not ask the program's own reader. Throws InputError.
  virtual TaskData reopen_training_data(const Flags& /*flags*/) const { return {}; }
  /// The type of the task's samples, if it does not depend on the data.
  virtual std::optional<nn::SampleType> fixed_sample_type() const { return std::nullopt; }
  /// Whether --init-from may fit the last layer to other outputs than it was trained for.
  virtual bool has_replaceable_head() const { return false; }

  // Metrics.

  /// What the banner calls the model's outputs, such as "classes".
  virtual std::string output_noun() const { return "outputs"; }
  /// A line for the banner on what a trivial model scores on the validation data, or nothing.
  virtual std::string describe_baseline(const TaskData& /*task_data*/) const { return {}; }
  /// The progress display's words for a score, such as "loss 0.3012, accuracy 89.10%".
  virtual std::string describe_score(const Score& score, int outputs) const = 0;
  /// The figures that are logged beside the loss, each as train_NAME and val_NAME.
  virtual std::vector<Metric> metrics(const Score& score) const = 0;
  /// More figures for summary.json alone, under these very names.
  virtual std::vector<Metric> summary_metrics(const Score& /*validation*/,
                                              const TaskData& /*task_data*/) const {
    return {};
  }
  /// Ranks two validations, to choose the best checkpoint.
  virtual bool is_better(const Score& score, const Score& other) const {
    return score.loss() < other.loss();
  }
  /// If `score` on `dataset` is no better than that of a model which ignores its input, says so in
  /// words that follow "its validation". Otherwise returns nothing.
  virtual std::string compare_with_chance(const Score& /*score*/, const data::Dataset& /*dataset*/,
                                          const TaskData& /*task_data*/) const {
    return {};
  }
  /// Whether each sample has exactly one target, so that a missing target means a corrupt sample.
  virtual bool has_one_target_per_sample() const { return true; }
};

/// A task that logs top-1 and top-5 accuracy. The most accurate checkpoint is its best, and the
/// lower loss breaks a tie.
class AccuracyTask : public Task {
 public:
  std::vector<Metric> metrics(const Score& score) const override;
  bool is_better(const Score& score, const Score& other) const override {
    return score.accuracy() != other.accuracy() ? score.accuracy() > other.accuracy()
                                                : Task::is_better(score, other);
  }
};

/// Every task, by name. The build generates this function from registry.cpp.in.
const std::map<std::string, const Task*>& all_tasks();

/// Throws InputError if this program has no such task.
const Task& find_task(const std::string& name);
inline const Task& task_of(const models::Model& model) { return find_task(model.task_name()); }

/// Warns that a run has not learnt, judging by its last epoch's scores. Returns nothing if it has,
/// or if it made no step.
std::string learning_warning(std::int64_t steps, const Score& training, const Score& validation,
                             const TaskData& task_data);

}  // namespace roundel::train
