#include "train/tasks/learning_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace roundel::train {
namespace {

/// What the frequencies of the labels alone achieve.
struct Chance {
  double accuracy = 0;
  double loss = 0;
};

Chance chance_on(const data::Dataset& dataset) {
  std::map<std::int32_t, double> shares;
  for (const std::int32_t label : dataset.labels()) {
    shares[label] += 1 / static_cast<double>(dataset.size());
  }
  Chance chance;
  for (const auto& [label, share] : shares) {
    chance.accuracy = std::max(chance.accuracy, share);
    chance.loss -= share * std::log(share);
  }
  return chance;
}

std::string shortfall_of_classifier(const Score& score, const data::Dataset& dataset) {
  const Chance chance = chance_on(dataset);
  const double noise = std::sqrt(chance.accuracy * (1 - chance.accuracy) / score.targets);
  // The loss speaks for a model of rare classes, whose accuracy is never far above chance.
  if (score.correct == score.targets || score.accuracy() > chance.accuracy + 2 * noise ||
      score.loss() < 0.9 * chance.loss) {
    return {};
  }
  return fmt::format("accuracy is {:.1f}%, and always giving the commonest label scores {:.1f}%",
                     100 * score.accuracy(), 100 * chance.accuracy);
}

std::string shortfall_of_dialogues(const Score& score, const Inputs& inputs) {
  const bool has_unigram = inputs.unigram_perplexity > 0;
  const double chance = has_unigram ? inputs.unigram_perplexity : inputs.classes;
  if (score.loss() < 0.98 * std::log(chance)) return {};
  return fmt::format("perplexity is {:.1f}, and {} {:.1f}", std::exp(score.loss()),
                     has_unigram ? "word counts alone give" : "guessing gives", chance);
}

}  // namespace

std::string learning_warning(const Summary& summary, const Inputs& inputs) {
  const Report& last = summary.last_epoch;
  const bool validated = last.validation.targets > 0;
  const Score& score = validated ? last.validation : last.training;
  if (last.step == 0 || score.targets == 0) return {};
  const std::string shortfall =
      summary.of_dialogues
          ? shortfall_of_dialogues(score, inputs)
          : shortfall_of_classifier(score, validated ? *inputs.validation : *inputs.training);
  if (shortfall.empty()) return {};
  return fmt::format(
      "The model has not learnt: its {} {}. Train for longer, try another --lr, and check the data",
      validated ? "validation" : "training", shortfall);
}

}  // namespace roundel::train
