#include "models/vision/vit.hpp"

#include <fmt/format.h>

#include <cmath>

#include "roundel/train/ops.hpp"

namespace roundel::models {
namespace {

class VitBuilder {
 public:
  VitBuilder(const ModelOptions& options, const VitConfig& config)
      : options_(options), config_(config), graph_(options.input) {}

  nn::Graph build() && {
    add_embeddings();
    for (int layer = 0; layer < config_.layers; ++layer) {
      add_block(name("blocks.", "vit.encoder.layer.") + std::to_string(layer) + ".",
                layer + 1 == config_.layers);
    }
    add_norm(name("norm", "vit.layernorm"));
    if (options_.dropout > 0) graph_.add(nn::Dropout{options_.dropout});
    add_linear(name("head", "classifier"), options_.classes);
    return std::move(graph_);
  }

 private:
  // Both libraries truncate this at 2, which is 100 deviations.
  static constexpr nn::Distribution small_normal{nn::Distribution::normal, 0.02F};

  void add_embeddings() {
    const std::string patches =
        name("patch_embed.proj", "vit.embeddings.patch_embeddings.projection");
    add(nn::ops::patch_embedding(config_.patch_size, config_.hidden_size), patches);
    add(nn::ops::class_token(), name("cls_token", "vit.embeddings.cls_token"));
    add(nn::ops::add_position_embedding(), name("pos_embed", "vit.embeddings.position_embeddings"));
    if (config_.transformers_names) {
      graph_.start(patches + ".weight", small_normal).start(patches + ".bias", {});
    } else {
      graph_.start("cls_token", {nn::Distribution::normal, 1e-6F});
    }
  }

  /// The head reads only the class token, so the last block drops the others after its attention.
  void add_block(const std::string& block, bool is_last) {
    nn::Value shortcut = graph_.tip();
    add_norm(block + name("norm1", "layernorm_before"));
    add_attention(block);
    if (is_last) add(nn::ops::first_token());
    const nn::Value attended =
        add_linear(block + name("attn.proj", "attention.output.dense"), config_.hidden_size);
    if (is_last) shortcut = graph_.apply(nn::ops::first_token(), {shortcut}).front();
    shortcut = graph_.join(nn::Add{}, {shortcut, attended}).tip();

    add_norm(block + name("norm2", "layernorm_after"));
    add_linear(block + name("mlp.fc1", "intermediate.dense"), config_.mlp_size);
    add(nn::ops::activation(config_.activation));
    add_linear(block + name("mlp.fc2", "output.dense"), config_.hidden_size);
    graph_.join(nn::Add{}, {shortcut, graph_.tip()});
  }

  void add_attention(const std::string& block) {
    std::vector<nn::Value> sources;
    if (config_.transformers_names) {
      const nn::Value normed = graph_.tip();
      for (const char* part : {"query", "key", "value"}) {
        graph_.from(normed);
        sources.push_back(add_linear(block + "attention.attention." + part, config_.hidden_size,
                                     config_.qkv_bias));
      }
    } else {
      sources = {add_linear(block + "attn.qkv", 3 * config_.hidden_size, config_.qkv_bias)};
    }
    const int head_size = config_.hidden_size / config_.heads;
    const float scale = 1 / std::sqrt(static_cast<float>(head_size));
    graph_.apply(nn::ops::attention({config_.heads, config_.heads, head_size, scale}), sources);
  }

  std::string name(const char* in_timm, const char* in_transformers) const {
    return config_.transformers_names ? in_transformers : in_timm;
  }
  void add(const nn::Op& op, const std::string& layer = {}) {
    graph_.apply(op, {graph_.tip()}, layer);
  }
  void add_norm(const std::string& layer) { add(nn::ops::layer_norm(config_.epsilon), layer); }
  nn::Value add_linear(const std::string& layer, int features, bool bias = true) {
    add(nn::ops::projection({features, bias}), layer);
    if (bias) graph_.start(layer + ".bias", {});
    return graph_.start(layer + ".weight", small_normal).tip();
  }

  const ModelOptions& options_;
  const VitConfig& config_;
  nn::Graph graph_;
};

}  // namespace

nn::Graph build_vit(const ModelOptions& options, const VitConfig& config) {
  if (config.layers < 1) throw nn::ShapeError("a Vision Transformer needs at least one layer");
  if (config.heads < 1 || config.hidden_size % config.heads != 0) {
    throw nn::ShapeError(fmt::format("a hidden size of {} cannot be split into {} heads",
                                     config.hidden_size, config.heads));
  }
  return VitBuilder(options, config).build();
}

}  // namespace roundel::models
