// Builds the graph of a GPT-2, Llama or Qwen2 model, with the parameter names of Transformers.
#pragma once

#include <string_view>

#include "models/language/config.hpp"
#include "roundel/train/graph.hpp"

namespace roundel::models {

/// PEFT puts this before the name of every parameter, and so does a graph with adapters.
inline constexpr std::string_view peft_prefix = "base_model.model.";

struct TransformerOptions {
  int seq_len;
  float dropout = -1;  ///< Replaces all the rates of the config, unless it is negative.
  int lora_rank = 0;
  float lora_scale = 1;
  /// Above 0, the graph generates: it caches so many positions, and gives the last token's logits.
  int cache_length = 0;
};

nn::Graph build_transformer(const TransformerConfig& config, const TransformerOptions& options);

}  // namespace roundel::models
