// The classification task: images or arrays with one label each, scored by accuracy.
#include "train/tasks/task.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "train/tasks/classification/dense_tasks.hpp"
#include "train/tasks/classification/labelled_data.hpp"

namespace roundel::train {
namespace {

/// What a model scores that knows only how often each label occurs.
struct Chance {
  double accuracy = 0;
  double loss = 0;
};

Chance chance_on(const data::Dataset& dataset) {
  std::map<std::int32_t, double> shares;
  for (const std::int32_t label : dataset.shared_labels()) {
    shares[label] += 1 / static_cast<double>(dataset.size());
  }
  Chance chance;
  for (const auto& [label, share] : shares) {
    chance.accuracy = std::max(chance.accuracy, share);
    chance.loss -= share * std::log(share);
  }
  return chance;
}

class Classification final : public AccuracyTask {
 public:
  TaskData open(const Flags& flags, const ModelDescription& stored) const override {
    return open_labelled_data(flags, stored);
  }

  TaskData reopen_training_data(const Flags& flags) const override {
    return reopen_labelled_training_data(flags);
  }

  const Task& task_for_samples(const Flags& flags, nn::SampleType type) const override {
    // A program's own reader may give tokens to a model that names no task and has no hidden size.
    if (type == nn::SampleType::token) return find_task("seq2seq");
    if (flags.loss == nn::Loss::bce) return multi_label_task();
    return flags.loss == nn::Loss::mse ? regression_task() : *this;
  }

  void inherit_sizes(const ModelDescription& stored, Flags& flags) const override {
    if (only_evaluates(flags) && !flags.loss) flags.loss = stored.loss;
  }

  bool has_replaceable_head() const override { return true; }
  std::string output_noun() const override { return "classes"; }

  std::string describe_score(const Score& score, int outputs) const override {
    constexpr int max_classes_without_top_five = 10;
    std::string text =
        fmt::format("loss {:.4f}, accuracy {:.2f}%", score.loss(), 100 * score.accuracy());
    if (outputs <= max_classes_without_top_five) return text;
    return fmt::format("{}, top-5 {:.2f}%", text, 100 * score.top_five_accuracy());
  }

  std::string compare_with_chance(const Score& score, const data::Dataset& dataset,
                                  const TaskData& /*task_data*/) const override {
    const Chance chance = chance_on(dataset);
    const double noise = std::sqrt(chance.accuracy * (1 - chance.accuracy) / score.targets);
    // With rare classes the accuracy is never far above chance, so a low loss counts too.
    if (score.correct == score.targets || score.accuracy() > chance.accuracy + 2 * noise ||
        score.loss() < 0.9 * chance.loss) {
      return {};
    }
    const bool is_undecided = score.accuracy() > chance.accuracy + 0.1;
    return fmt::format(
        "accuracy is {:.1f}%, and always giving the commonest label scores {:.1f}%{}",
        100 * score.accuracy(), 100 * chance.accuracy,
        is_undecided ? "; with so few samples, that difference may be luck" : "");
  }
};

}  // namespace

const Task& classification_task() {
  static const Classification task;
  return task;
}

}  // namespace roundel::train
