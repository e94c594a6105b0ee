// A model that --model can name.
#pragma once

#include <functional>
#include <string>

#include "roundel/train/graph.hpp"
#include "roundel/train/recipe.hpp"

namespace roundel::models {

/// What the data and the flags ask of a model.
struct ModelOptions {
  nn::SampleShape input;
  int classes = 0;
  float dropout = 0.0F;
  int hidden_size = 0;  ///< Of a model of dialogues, whose classes are its words.
  int lora_rank = 0;    ///< Of a language model's adapters.
  float lora_scale = 1.0F;
};

struct Model {
  std::string name;
  /// The last layer gives one logit for each class. Throws nn::ShapeError if the input does not
  /// suit.
  std::function<nn::Graph(const ModelOptions&)> build;
  /// The input and classes that the model is known for. Synthetic data has them, and photographs
  /// are resized to that input.
  ModelOptions usual = {{1, 28, 28}, 10};
  Recipe recipe = {};
  /// The task that trains it. If empty, that is "seq2seq" for a model with a hidden size, and
  /// "classification" for any other.
  std::string task = {};
  /// If not empty, a run starts from these weights unless --init-from names others.
  std::string weights = {};

  std::string task_name() const {
    if (!task.empty()) return task;
    return reads_dialogues() ? "seq2seq" : "classification";
  }
  bool reads_dialogues() const { return usual.hidden_size > 0; }
};

}  // namespace roundel::models
