// Turns a model's outputs on a data set into the figures of `roundel eval`.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "train/tasks/task_data.hpp"

namespace roundel::tool {

using Evaluation = nlohmann::ordered_json;

/// Keeps what the figures need of each sample. A rank fills in its own samples and leaves zeros for
/// the others, so the sum over the ranks is exact and the figures do not depend on their number.
class ScoreSheet {
 public:
  ScoreSheet(const data::Dataset& dataset, const train::ModelDescription& model);

  /// Takes the model's raw outputs for one sample.
  void add(std::int64_t index, std::span<float> outputs);
  std::vector<float>& records() { return records_; }

  /// docs/fine-tuning.md describes the result. Throws InputError if no sample was scored, or if an
  /// output was not finite.
  Evaluation figures() const;
  /// The wrong answers with the highest loss, worst first. With `pictures`, they are read again.
  Evaluation worst_mistakes(bool pictures) const;

 private:
  /// The fields of a record. The rest are those of cross-entropy, or else all the outputs.
  enum Field : std::uint8_t { was_read, loss, rest, predicted = rest, probability, in_top_five };

  const float* record(std::int64_t index) const { return &records_[index * width_]; }
  float target(std::int64_t index, int output) const;
  std::vector<std::int64_t> scored() const;
  void add_class_figures(const std::vector<std::int64_t>& samples, Evaluation& result) const;
  void add_label_figures(const std::vector<std::int64_t>& samples, Evaluation& result) const;
  void add_error_figures(const std::vector<std::int64_t>& samples, Evaluation& result) const;
  /// Returns what is right for a sample and what the model says, in words.
  std::pair<std::string, std::string> answers(std::int64_t index) const;

  const data::Dataset& dataset_;
  const train::ModelDescription& model_;
  nn::Loss kind_;
  std::int64_t width_;
  std::vector<float> records_;
};

/// Returns the figures as tables for a terminal.
std::string format_evaluation(const Evaluation& evaluation);

}  // namespace roundel::tool
