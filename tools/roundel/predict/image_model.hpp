// A saved model of images or arrays, as `roundel predict` and `roundel eval` open and run it.
#pragma once

#include <iosfwd>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "nn/network.hpp"
#include "roundel/predict/predict.hpp"
#include "train/checkpoint/stored_model.hpp"

namespace roundel::tool {

/// Throws InputError if the arguments seem to be in the wrong order.
void refuse_image_as_model(const std::string& path);

/// `messages` is told which file of weights was taken. Throws InputError.
train::StoredModel open_image_model(const ModelArguments& arguments, std::ostream& messages);

/// Returns the name of an output, or its number if it has none.
std::string output_name(const train::ModelDescription& description, int output);

class Inference {
 public:
  Inference(std::unique_ptr<nn::Backend> backend, const nn::Graph& graph, int capacity,
            const std::vector<float>& weights, const train::ModelDescription& description);

  /// Returns a row of logits or numbers for each of up to `capacity` samples, which lie end to end.
  std::vector<float> outputs(std::span<const std::byte> samples, nn::SampleType type);

 private:
  nn::SampleShape input_;
  std::unique_ptr<nn::Backend> backend_;
  nn::Network network_;
};

/// Turns a row of logits into probabilities, as the loss does. Those of mse are left as they are.
void to_probabilities(std::span<float> row, nn::Loss loss);

/// Returns a result as one line that is safe to print.
std::string json_line(const nlohmann::ordered_json& value);

}  // namespace roundel::tool
