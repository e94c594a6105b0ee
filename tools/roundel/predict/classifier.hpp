// A saved model made ready to classify image files, on the CPU. Failures are data::InputErrors.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nn/network.hpp"
#include "roundel/predict/predict.hpp"
#include "train/checkpoint/model_description.hpp"

namespace roundel::tool {

class Classifier {
 public:
  /// `path` is a file of weights, or a run's folder. `messages` is told which file was taken.
  Classifier(const std::string& path, const ModelOverrides& overrides, int capacity,
             std::ostream& messages);

  int classes() const { return description_.classes; }
  /// Null if the class has none.
  const std::string* name_of(int label) const;

  /// An image file as the model's validation saw images. Throws data::BadImage or
  /// data::SystemError. Any thread may call.
  data::Bytes prepare(const std::string& image_path) const;
  /// A row for each of up to `capacity` prepared images, which lie end to end.
  std::vector<float> probabilities(const data::Bytes& samples);

 private:
  train::ModelDescription description_;
  nn::Extent input_;
  nn::SampleType type_ = nn::SampleType::photo;
  std::unique_ptr<nn::Kernels> kernels_;
  std::optional<nn::Network> network_;
};

}  // namespace roundel::tool
