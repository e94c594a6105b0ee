// LoRA adapters, in the files that PEFT reads and writes.
#pragma once

#include <span>
#include <string>

#include "data/formats/safetensors.hpp"
#include "roundel/train/graph.hpp"

namespace roundel::models {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

/// The text of adapter_config.json, for adapters on every linear layer of the blocks.
std::string adapter_config(const std::string& base_model, bool is_gpt2, int rank, double alpha);

/// A saved adapter, whichever program trained it. Failures are InputErrors or SystemErrors.
class LoraAdapter {
 public:
  /// Checks that every tensor in `file` belongs to a parameter of `graph`, which has no adapters.
  LoraAdapter(const std::string& folder, const std::string& file, const nn::Graph& graph,
              bool is_gpt2);

  /// Adds the adapter's change to the values of a parameter, from element `first` on.
  void merge_into(const nn::Parameter& parameter, std::size_t first, std::span<float> values) const;

 private:
  data::SafetensorsFile file_;
  bool transposed_;
  int rank_ = 0;
  float scale_ = 0;
};

}  // namespace roundel::models
