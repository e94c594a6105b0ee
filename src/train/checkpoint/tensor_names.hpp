// Finds a graph's parameters in a file that may name them otherwise: under the prefix of a wrapper
// such as DistributedDataParallel, or as another library does.
#pragma once

#include <string>
#include <vector>

#include "data/formats/safetensors.hpp"
#include "roundel/train/graph.hpp"

namespace roundel::train {

class TensorNames {
 public:
  /// Takes the naming under which the file has the most parameters. Throws InputError if it holds
  /// the whole model twice.
  TensorNames(const data::SafetensorsFile& file, const nn::Graph& graph);

  /// The name that the parameter has in the file, if it is there.
  std::string of(const nn::Parameter& parameter) const { return prefix_ + rename_(parameter.name); }
  /// Whether a tensor that is no parameter may be ignored, as a batch norm's counter may.
  bool is_harmless_extra(const std::string& name) const;
  /// Sentences that tell the user how the names were read, unless they were the graph's own.
  std::vector<std::string> describe() const;

 private:
  using Rename = std::string (*)(const std::string&);

  std::string prefix_;
  Rename rename_;
  const char* library_ = nullptr;
};

}  // namespace roundel::train
