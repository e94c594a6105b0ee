#include "models/language/config.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "models/language/json_settings.hpp"
#include "roundel/train/dataset.hpp"

namespace roundel::models {
namespace {

// These limits keep a damaged file from overflowing a size.
constexpr int max_width = 1 << 18;
constexpr int max_count = 1 << 10;
constexpr int max_position_count = 1 << 24;

float dropout_rate(const JsonSettings& settings, const char* key, double otherwise) {
  return static_cast<float>(settings.number(key, otherwise, 0, 0.999));
}

void read_gpt2(const JsonSettings& settings, TransformerConfig& config) {
  // Transformers also takes the names that other models use, and prefers them.
  const auto size = [&](const char* key, const char* alias, int otherwise, int max) {
    return settings.size(settings.has(alias) ? alias : key, otherwise, max);
  };
  config.is_gpt2 = true;
  config.vocab_size = settings.size("vocab_size", 50257, data::max_classes);
  config.max_positions = size("n_positions", "max_position_embeddings", 1024, max_position_count);
  config.layers = size("n_layer", "num_hidden_layers", 12, max_count);
  config.width = size("n_embd", "hidden_size", 768, max_width);
  config.mlp_width = settings.size("n_inner", 4 * config.width, 4 * max_width);
  config.heads = config.key_heads = size("n_head", "num_attention_heads", 12, max_count);
  if (config.width % config.heads != 0) settings.refuse("n_head", "must divide n_embd");
  config.head_size = config.width / config.heads;
  config.norm_epsilon = static_cast<float>(settings.number("layer_norm_epsilon", 1e-5, 0, 1));
  config.ties_embeddings = settings.get("tie_word_embeddings", true);
  config.embedding_dropout = dropout_rate(settings, "embd_pdrop", 0.1);
  config.attention_dropout = dropout_rate(settings, "attn_pdrop", 0.1);
  config.residual_dropout = dropout_rate(settings, "resid_pdrop", 0.1);
  config.scales_by_head_size = settings.get("scale_attn_weights", true);
  config.scales_by_layer = settings.get("scale_attn_by_inverse_layer_idx", false);

  const std::map<std::string, std::string> activations{{"gelu_new", "gelu_tanh"},
                                                       {"gelu_fast", "gelu_tanh"},
                                                       {"gelu_pytorch_tanh", "gelu_tanh"},
                                                       {"gelu", "gelu"},
                                                       {"relu", "relu"},
                                                       {"silu", "silu"},
                                                       {"swish", "silu"},
                                                       {"tanh", "tanh"}};
  const auto found = activations.find(settings.get<std::string>("activation_function", "gelu_new"));
  if (found == activations.end()) settings.refuse("activation_function", "is not supported");
  config.activation = found->second;
}

/// Llama 3.1 slows the long waves by `factor`, keeps the short ones, and blends those between.
void scale_as_llama3(const JsonSettings& rope, std::vector<float>& frequencies) {
  const double factor = rope.number("factor", 0, 1, 1e6);
  const double low = rope.number("low_freq_factor", 0, 1e-6, 1e6);
  const double high = rope.number("high_freq_factor", 0, low + 1e-6, 1e6);
  const int trained = rope.size("original_max_position_embeddings", 0, max_position_count);
  for (float& frequency : frequencies) {
    const double turns = static_cast<double>(frequency) * trained / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

// Transformers 5 keeps in rope_parameters what earlier versions had in rope_scaling and rope_theta.
std::vector<float> rotary_frequencies(const JsonSettings& settings, int head_size) {
  const JsonSettings rope =
      settings.section(settings.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const JsonSettings* place : {&settings, &rope}) {
    if (place->get("partial_rotary_factor", 1.0) != 1) {
      place->refuse("partial_rotary_factor", "is not supported");
    }
  }
  const auto theta = static_cast<float>(
      rope.number("rope_theta", settings.number("rope_theta", 10000, 1, 1e30), 1, 1e30));
  std::vector<float> frequencies;
  for (int index = 0; index < head_size; index += 2) {
    frequencies.push_back(
        1.0F / std::pow(theta, static_cast<float>(index) / static_cast<float>(head_size)));
  }
  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const auto type = rope.get<std::string>(type_key, "default");
  if (type == "linear") {
    for (float& frequency : frequencies)
      frequency /= static_cast<float>(rope.number("factor", 0, 1, 1e6));
  } else if (type == "llama3") {
    scale_as_llama3(rope, frequencies);
  } else if (type != "default") {
    rope.refuse(type_key, "is not supported as rope_scaling; only default, linear and llama3 are");
  }
  return frequencies;
}

void refuse_sliding_window(const JsonSettings& settings, int layers) {
  for (const auto& type : settings.get("layer_types", std::vector<std::string>())) {
    if (type != "full_attention") settings.refuse("layer_types", "must all be full_attention");
  }
  if (!settings.has("layer_types") && settings.get("max_window_layers", 28) < layers) {
    settings.require_off("use_sliding_window");
  }
}

void read_llama(const JsonSettings& settings, bool is_qwen2, TransformerConfig& config) {
  config.vocab_size = settings.size("vocab_size", is_qwen2 ? 151936 : 32000, data::max_classes);
  config.max_positions =
      settings.size("max_position_embeddings", is_qwen2 ? 32768 : 2048, max_position_count);
  config.layers = settings.size("num_hidden_layers", 32, max_count);
  config.width = settings.size("hidden_size", 4096, max_width);
  config.mlp_width = settings.size("intermediate_size", is_qwen2 ? 22016 : 11008, max_width);
  config.heads = settings.size("num_attention_heads", 32, max_count);
  config.key_heads = settings.size("num_key_value_heads", config.heads, max_count);
  if (config.heads % config.key_heads != 0) {
    settings.refuse("num_key_value_heads", "must divide num_attention_heads");
  }
  config.head_size = settings.size("head_dim", config.width / config.heads, max_count);
  if (config.head_size % 2 != 0) settings.refuse("head_dim", "must be even for rotary positions");
  config.norm_epsilon = static_cast<float>(settings.number("rms_norm_eps", 1e-6, 0, 1));
  config.ties_embeddings = settings.get("tie_word_embeddings", false);
  config.attention_dropout = dropout_rate(settings, "attention_dropout", 0);
  config.rotary_frequencies = rotary_frequencies(settings, config.head_size);
  config.output_bias = !is_qwen2 && settings.get("attention_bias", false);
  config.qkv_bias = is_qwen2 || config.output_bias;
  config.mlp_bias = !is_qwen2 && settings.get("mlp_bias", false);
  if (settings.has("pad_token_id")) {  // A negative one counts from the end, as in PyTorch.
    const double token =
        settings.number("pad_token_id", 0, -config.vocab_size, config.vocab_size - 1);
    config.padding_token = (static_cast<int>(token) + config.vocab_size) % config.vocab_size;
  }
  if (const auto name = settings.get<std::string>("hidden_act", "silu");
      name != "silu" && name != "swish") {
    settings.refuse("hidden_act", "is not supported; only silu is");
  }
  if (is_qwen2) refuse_sliding_window(settings, config.layers);
}

}  // namespace

TransformerConfig parse_config(const std::string& text, const std::string& path) {
  const JsonSettings settings = JsonSettings::parse(text, path);
  TransformerConfig config;
  const auto type = settings.get<std::string>("model_type", "");
  if (type == "gpt2") {
    read_gpt2(settings, config);
  } else if (type == "llama" || type == "qwen2") {
    read_llama(settings, type == "qwen2", config);
  } else {
    settings.refuse("model_type", "must be gpt2, llama or qwen2");
  }
  for (const char* key : {"add_cross_attention", "auto_map", "pruned_heads", "quantization_config",
                          "rope_interleaved", "use_mrope"}) {
    settings.require_off(key);
  }
  if (!settings.get("is_causal", true)) settings.refuse("is_causal", "is not supported");
  config.initial_deviation = static_cast<float>(settings.number("initializer_range", 0.02, 0, 100));
  config.end_tokens = read_end_tokens(text, path);

  JsonSettings::Json saved = settings.json();
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (saved.contains(key)) saved[key] = "float32";
  }
  config.text = saved.dump(2) + "\n";
  return config;
}

std::vector<std::int32_t> read_end_tokens(const std::string& text, const std::string& path) {
  const JsonSettings settings = JsonSettings::parse(text, path);
  if (settings.has("eos_token_id") && settings.json()["eos_token_id"].is_number()) {
    return {settings.get("eos_token_id", 0)};
  }
  return settings.get("eos_token_id", std::vector<std::int32_t>());
}

}  // namespace roundel::models
