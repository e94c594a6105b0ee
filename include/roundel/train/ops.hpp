// The ops for Graph::apply() that are not among the layers. Their maths is PyTorch's.
#pragma once

#include "roundel/train/graph.hpp"

namespace roundel::nn::ops {

/// "relu", "sigmoid" or "tanh".
inline Op activation(const std::string& name) { return {name}; }
/// Reads an int32 input, and appends a dimension of `features`.
inline Op embedding(int words, int features) { return {"embedding", std::pair{words, features}}; }
/// Reads a sequence and, if given, an initial state. Gives the sequence of hidden vectors and the
/// final state. A state is the hidden vector and the cell, end to end.
inline Op lstm(int features) { return {"lstm", features}; }
/// Keeps the order of the elements.
inline Op reshape(const std::vector<int>& shape) { return {"reshape", shape}; }
/// Turns a sequence into a dense value that ends in zeros, which a convolution can read.
inline Op pad_packed_sequence() { return {"pad_packed_sequence"}; }
/// Turns a dense value into a sequence that is as long as `like`.
inline Op pack_padded_sequence(const Value& like) { return {"pack_padded_sequence", like.type}; }

}  // namespace roundel::nn::ops
