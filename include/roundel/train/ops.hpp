// The ops for Graph::apply() that are not among the layers. Their maths is PyTorch's.
#pragma once

#include <array>

#include "roundel/train/graph.hpp"

namespace roundel::nn::ops {

/// "relu", "sigmoid", "tanh", "silu", "gelu", or "gelu_tanh" for GPT-2's approximation.
inline Op activation(const std::string& name) { return {name}; }
/// Multiplies every pixel of its first input by the second, a vector with one factor a channel.
inline Op scale_channels() { return {"scale_channels"}; }
/// Appends squeeze-and-excite (Hu et al. 2018), which scales the tip's channels by a gate that is
/// computed from their averages. Its layers are `name`.conv_reduce and .conv_expand, as in timm.
inline Graph& add_squeeze_excite(Graph& graph, int reduced_channels, const std::string& name,
                                 const std::string& hidden_activation = "silu") {
  const Value input = graph.tip();
  graph.add(AdaptiveAveragePool{1}).add(Convolution{reduced_channels, 1}, name + ".conv_reduce");
  graph.apply(activation(hidden_activation), {graph.tip()});
  graph.add(Convolution{input.extent.channels, 1}, name + ".conv_expand");
  graph.apply(activation("sigmoid"), {graph.tip()});
  graph.apply(scale_channels(), {input, graph.tip()});
  return graph;
}
/// Reads an int32 input, and appends a dimension of `features`. The row `padding_index` gets no
/// gradient.
inline Op embedding(int words, int features, int padding_index = -1) {
  return {"embedding", std::array{words, features, padding_index}};
}
/// Reads a sequence and, if given, an initial state. Gives the sequence of hidden vectors and the
/// final state. A state is the hidden vector and the cell, end to end.
inline Op lstm(int features) { return {"lstm", features}; }
/// Keeps the order of the elements.
inline Op reshape(const std::vector<int>& shape) { return {"reshape", shape}; }
/// Turns a sequence into a dense value that ends in zeros, which a convolution can read.
inline Op pad_packed_sequence() { return {"pad_packed_sequence"}; }
/// Turns a dense value into a sequence that is as long as `like`.
inline Op pack_padded_sequence(const Value& like) { return {"pack_padded_sequence", like.type}; }

// The ops of transformers.

inline Op layer_norm(float epsilon = 1e-5F) { return {"layer_norm", epsilon}; }
inline Op rms_norm(float epsilon = 1e-6F) { return {"rms_norm", epsilon}; }
/// The SiLU of its first input, times the second.
inline Op swiglu() { return {"swiglu"}; }

/// A linear layer whose bias, like a norm's parameters, has no weight decay.
struct Projection {
  int features;
  bool bias = true;
  bool transposed = false;  ///< The weight is inputs x features, as in GPT-2's Conv1D.
  int lora_rank = 0;        ///< Adds the parameters lora_A.weight and lora_B.weight.
  float lora_scale = 1.0F;
};
inline Op projection(const Projection& settings) { return {"projection", settings}; }

struct Attention {
  int heads;
  int key_heads;  ///< Fewer than `heads` for grouped queries.
  int head_size;
  float scale;
  float dropout = 0.0F;
  int cache_length = 0;  ///< Causal attention keeps so many keys and values, for generation.
};

// These work on dense values of tokens x features, as a Vision Transformer has them.

/// Reads queries, keys and values, as three inputs or end to end in one. Each token sees all.
inline Op attention(const Attention& settings) { return {"attention", settings}; }
/// Makes a token of each square patch of an image, row by row. Its parameters are those of a
/// convolution whose stride is its kernel's side, and its bias has no weight decay.
inline Op patch_embedding(int patch_size, int features) {
  return {"patch_embedding", std::array{patch_size, features}};
}
/// Puts a learned token before the others. The parameter is 1 x 1 x features, is named exactly as
/// the node is, and has no weight decay.
inline Op class_token() { return {"class_token"}; }
/// Adds a learned vector to each token. The parameter is 1 x tokens x features, and is otherwise
/// like that of class_token().
inline Op add_position_embedding() { return {"add_position_embedding"}; }
/// Gives the first token, as a vector.
inline Op first_token() { return {"first_token"}; }

// These need an Input that is `causal`.

/// Like embedding(), but looks up each token's position.
inline Op position_embedding(int positions, int features) {
  return {"position_embedding", std::array{positions, features, -1}};
}

struct Rotary {
  std::vector<float> frequencies;  ///< One for each pair of a head's features.
  int positions = 0;               ///< Needed only if they go beyond the input's length.
};
inline Op rotary(const Rotary& settings) { return {"rotary", settings}; }

/// Like attention(), but a token sees only itself and those before it.
inline Op causal_attention(const Attention& settings) { return {"causal_attention", settings}; }

struct LinearCrossEntropy {
  int classes;
  std::int64_t max_logits = std::int64_t{1} << 25;  ///< How many may exist at once.
};
/// A last layer without a bias, fused with the loss. Its output cannot be read.
inline Op linear_cross_entropy(const LinearCrossEntropy& settings) {
  return {"linear_cross_entropy", settings};
}
/// Gives each sample's last token, as a dense vector.
inline Op last_token() { return {"last_token"}; }

}  // namespace roundel::nn::ops
