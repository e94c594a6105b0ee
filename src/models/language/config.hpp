// The settings of a GPT-2, Llama or Qwen2 model, as Transformers reads them from config.json.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace roundel::models {

struct TransformerConfig {
  bool is_gpt2 = false;  ///< Otherwise it is Llama, from which Qwen2 differs only in its biases.
  int vocab_size = 0;
  int max_positions = 0;
  int layers = 0;
  int width = 0;
  int mlp_width = 0;
  int heads = 0;
  int key_heads = 0;
  int head_size = 0;
  float norm_epsilon = 0;
  float initial_deviation = 0;
  bool ties_embeddings = false;
  float embedding_dropout = 0;
  float attention_dropout = 0;
  float residual_dropout = 0;
  std::vector<std::int32_t> end_tokens;

  // GPT-2's own.
  std::string activation;
  bool scales_by_head_size = true;
  bool scales_by_layer = false;

  // Llama's own.
  std::vector<float> rotary_frequencies;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  int padding_token = -1;  ///< Looking it up gives its embedding no gradient.

  std::string text;  ///< The config.json of a saved model, which is in fp32.
};

/// Throws InputError, which names any setting that changes the maths and that Roundel lacks.
TransformerConfig parse_config(const std::string& text, const std::string& path);

/// Reads `eos_token_id`, which is a number or a list, from config.json or generation_config.json.
std::vector<std::int32_t> read_end_tokens(const std::string& text, const std::string& path);

}  // namespace roundel::models
