#include "train/tasks/classification/dense_tasks.hpp"

#include <fmt/core.h>

#include <cmath>

#include "train/tasks/classification/labelled_data.hpp"
#include "train/tasks/classification/targets.hpp"

namespace roundel::train {
namespace {

/// DenseLossRows in nn/maths/dense_losses.hpp says what a Score's sums hold under each loss.
template <nn::Loss Kind>
class DenseTask : public Task {
 public:
  TaskData open(const Flags& flags, const ModelDescription& stored) const override {
    return open_labelled_data(flags, stored);
  }
  void loss(nn::Backend& /*backend*/, const nn::Network& network, const nn::LossOptions& options,
            nn::DeviceSpan<float> totals) const override {
    network.dense_loss(Kind, options, totals);
  }
  bool has_replaceable_head() const override { return true; }

 protected:
  static std::optional<double> if_scored(const Score& score, double value) {
    return score.targets > 0 ? std::optional(value) : std::nullopt;
  }
};

class MultiLabel final : public DenseTask<nn::Loss::bce> {
 public:
  std::string output_noun() const override { return "classes"; }

  std::string describe_score(const Score& score, int /*outputs*/) const override {
    return fmt::format("loss {:.4f}, F1 {:.2f}%, label accuracy {:.2f}%", score.loss(),
                       100 * micro_f1(score), 100 * score.accuracy());
  }

  std::vector<Metric> metrics(const Score& score) const override {
    return {{"accuracy", if_scored(score, score.accuracy())},
            {"f1", if_scored(score, micro_f1(score))}};
  }

  bool is_better(const Score& score, const Score& other) const override {
    return micro_f1(score) != micro_f1(other) ? micro_f1(score) > micro_f1(other)
                                              : Task::is_better(score, other);
  }

  std::string compare_with_chance(const Score& score, const data::Dataset& dataset,
                                  const TaskData& /*task_data*/) const override {
    double chance = 0;
    for (const double share : target_means(dataset)) {
      if (share <= 0 || share >= 1) continue;
      chance -=
          (share * std::log(share) + (1 - share) * std::log1p(-share)) / dataset.target_count();
    }
    if (chance == 0 || score.loss() < 0.95 * chance) return {};
    return fmt::format("loss is {:.4f}, and knowing only how common each class is scores {:.4f}",
                       score.loss(), chance);
  }

 private:
  static double micro_f1(const Score& score) {
    const double true_positives = score.in_top_five;
    const double errors = score.targets - score.correct;
    return true_positives > 0 ? 2 * true_positives / (2 * true_positives + errors) : 0;
  }
};

class Regression final : public DenseTask<nn::Loss::mse> {
 public:
  std::string describe_score(const Score& score, int /*outputs*/) const override {
    return fmt::format("loss {:.4f}, RMSE {:.4g}, MAE {:.4g}", score.loss(),
                       std::sqrt(score.loss()), mean_absolute_error(score));
  }

  std::vector<Metric> metrics(const Score& score) const override {
    return {{"mae", if_scored(score, mean_absolute_error(score))},
            {"rmse", if_scored(score, std::sqrt(score.loss()))}};
  }

  std::vector<Metric> summary_metrics(const Score& validation,
                                      const TaskData& task_data) const override {
    const double variance = validation.targets > 0 ? target_variance(*task_data.validation) : 0;
    if (variance == 0) return {{"val_r2", {}}};
    return {{"val_r2", 1 - validation.loss() / variance}};
  }

  std::string compare_with_chance(const Score& score, const data::Dataset& dataset,
                                  const TaskData& /*task_data*/) const override {
    const double variance = target_variance(dataset);
    if (variance == 0 || score.loss() < 0.95 * variance) return {};
    return fmt::format("RMSE is {:.4g}, and always giving the mean scores {:.4g}",
                       std::sqrt(score.loss()), std::sqrt(variance));
  }

 private:
  static double mean_absolute_error(const Score& score) { return score.correct / score.targets; }
};

}  // namespace

const Task& multi_label_task() {
  static const MultiLabel task;
  return task;
}

const Task& regression_task() {
  static const Regression task;
  return task;
}

}  // namespace roundel::train
