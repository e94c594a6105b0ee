#include "models/language/transformer.hpp"

#include <cmath>

#include "roundel/train/ops.hpp"

namespace roundel::models {
namespace {

using nn::Value;

class TransformerBuilder {
 public:
  TransformerBuilder(const TransformerConfig& config, const TransformerOptions& options)
      : config_(config), options_(options) {}

  nn::Graph build() && {
    const std::string embedding = config_.is_gpt2 ? "transformer.wte" : "model.embed_tokens";
    const Value tokens = graph_.tip();
    const Value embedded =
        with_weights(nn::ops::embedding(config_.vocab_size, config_.width, config_.padding_token),
                     tokens, embedding);
    const Value hidden = config_.is_gpt2 ? gpt2(tokens, embedded) : llama(embedded);
    if (options_.cache_length > 0) {
      with_weights(nn::ops::projection({config_.vocab_size, false}),
                   apply(nn::ops::last_token(), {hidden}), "lm_head");
    } else {
      with_weights(nn::ops::linear_cross_entropy({config_.vocab_size}), hidden, "lm_head");
    }
    if (config_.ties_embeddings)
      graph_.share(prefix_ + "lm_head.weight", prefix_ + embedding + ".weight");
    if (options_.lora_rank > 0) graph_.train_only_adapters("*.lora_[AB].weight");
    return std::move(graph_);
  }

 private:
  Value gpt2(const Value& tokens, const Value& embedded) {
    const Value positions =
        with_weights(nn::ops::position_embedding(config_.max_positions, config_.width), tokens,
                     "transformer.wpe");
    Value x = dropout(add(embedded, positions), config_.embedding_dropout);
    // Each layer adds twice to the residual stream, so those weights start smaller.
    const float residual_gain = 1 / std::sqrt(2 * static_cast<float>(config_.layers));
    for (int layer = 0; layer < config_.layers; ++layer) {
      const std::string name = "transformer.h." + std::to_string(layer);
      Value y = linear(norm(x, name + ".ln_1"), name + ".attn.c_attn", 3 * config_.width, true);
      y = linear(attention({y}, layer), name + ".attn.c_proj", config_.width, true, residual_gain);
      x = add(x, dropout(y, config_.residual_dropout));
      y = linear(norm(x, name + ".ln_2"), name + ".mlp.c_fc", config_.mlp_width, true);
      y = apply(nn::ops::activation(config_.activation), {y});
      y = linear(y, name + ".mlp.c_proj", config_.width, true, residual_gain);
      x = add(x, dropout(y, config_.residual_dropout));
    }
    return norm(x, "transformer.ln_f");
  }

  Value llama(Value x) {
    const nn::Op rotary = nn::ops::rotary({config_.rotary_frequencies, options_.cache_length});
    for (int layer = 0; layer < config_.layers; ++layer) {
      const std::string name = "model.layers." + std::to_string(layer);
      Value y = norm(x, name + ".input_layernorm");
      const auto heads = [&](const char* which, int count) {
        return linear(y, name + ".self_attn." + which, count * config_.head_size, config_.qkv_bias);
      };
      const Value queries = apply(rotary, {heads("q_proj", config_.heads)});
      const Value keys = apply(rotary, {heads("k_proj", config_.key_heads)});
      const Value values = heads("v_proj", config_.key_heads);
      y = attention({queries, keys, values}, layer);
      y = linear(y, name + ".self_attn.o_proj", config_.width, config_.output_bias);
      x = add(x, y);
      y = norm(x, name + ".post_attention_layernorm");
      const Value gate = linear(y, name + ".mlp.gate_proj", config_.mlp_width, config_.mlp_bias);
      const Value up = linear(y, name + ".mlp.up_proj", config_.mlp_width, config_.mlp_bias);
      y = apply(nn::ops::swiglu(), {gate, up});
      x = add(x, linear(y, name + ".mlp.down_proj", config_.width, config_.mlp_bias));
    }
    return norm(x, "model.norm");
  }

  Value apply(const nn::Op& op, const std::vector<Value>& sources, const std::string& name = {}) {
    return graph_.apply(op, sources, name.empty() ? name : prefix_ + name).front();
  }
  Value add(const Value& left, const Value& right) {
    return graph_.join(nn::Add{}, {left, right}).tip();
  }
  float rate(float configured) const {
    return options_.dropout < 0 ? configured : options_.dropout;
  }
  Value dropout(const Value& x, float configured) {
    return rate(configured) > 0 ? graph_.from(x).add(nn::Dropout{rate(configured)}).tip() : x;
  }
  Value norm(const Value& x, const std::string& name) {
    const float epsilon = config_.norm_epsilon;
    return apply(config_.is_gpt2 ? nn::ops::layer_norm(epsilon) : nn::ops::rms_norm(epsilon), {x},
                 name);
  }

  Value with_weights(const nn::Op& op, const Value& x, const std::string& name, float gain = 1) {
    Value y = apply(op, {x}, name);
    graph_.start(prefix_ + name + ".weight",
                 {nn::Distribution::normal, config_.initial_deviation * gain});
    return y;
  }
  Value linear(const Value& x, const std::string& name, int features, bool bias, float gain = 1) {
    Value y = with_weights(nn::ops::projection({features, bias, config_.is_gpt2, options_.lora_rank,
                                                options_.lora_scale}),
                           x, name, gain);
    if (bias) graph_.start(prefix_ + name + ".bias", {});
    return y;
  }

  Value attention(const std::vector<Value>& sources, int layer) {
    float scale =
        config_.scales_by_head_size ? 1 / std::sqrt(static_cast<float>(config_.head_size)) : 1;
    if (config_.scales_by_layer) scale /= static_cast<float>(layer + 1);
    return apply(
        nn::ops::causal_attention({config_.heads, config_.key_heads, config_.head_size, scale,
                                   rate(config_.attention_dropout), options_.cache_length}),
        sources);
  }

  const TransformerConfig& config_;
  const TransformerOptions& options_;
  std::string prefix_{options_.lora_rank > 0 ? peft_prefix : ""};
  nn::Graph graph_ = nn::Graph::with_inputs(
      {{.name = "input_ids", .type = {{options_.seq_len}, nn::DType::int32, 0}, .causal = true}});
};

}  // namespace

nn::Graph build_transformer(const TransformerConfig& config, const TransformerOptions& options) {
  return TransformerBuilder(config, options).build();
}

}  // namespace roundel::models
