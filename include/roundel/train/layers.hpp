// The layers for Graph::add() and Graph::join(). Their maths is PyTorch's.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>

namespace roundel::nn {

class CustomOp;

/// A size along rows and along columns. One number stands for both.
struct Sides {
  constexpr Sides(int both = 0) : height(both), width(both) {}
  constexpr Sides(int rows, int columns) : height(rows), width(columns) {}

  int height;
  int width;
};

struct Convolution {
  int channels;
  Sides kernel;
  int stride = 1;
  Sides padding = 0;
  bool bias = true;
  /// Either 1, or for a depthwise convolution the number of channels, both in and out.
  int groups = 1;
};
/// Acts on the last dimension of a vector, a matrix or a sequence.
struct Linear {
  int features;
};
struct BatchNorm {
  float epsilon = 1e-5F;
};
struct Relu {};
struct MaxPool {
  int window;
  int stride;
  int padding = 0;
};
/// The padding counts as zeros.
struct AveragePool {
  int window;
  int stride;
  int padding = 0;
};
/// Averages over whatever windows give an output of this height and width.
struct AdaptiveAveragePool {
  int side = 1;
};
/// Makes a vector in channel, row, column order, whatever the back end's layout.
struct Flatten {};
struct Dropout {
  float rate;
};
/// Adds two inputs of one shape.
struct Add {};
/// Puts the channels of its inputs end to end.
struct Concatenate {};
struct Custom {
  std::shared_ptr<const CustomOp> layer;
};
// The names in release 0.1.0.
using OwnLayer = CustomOp;
using Own = Custom;

// The layers of an encoder-decoder model, for a graph whose input is 1 x 2 x tokens: a question and
// its answer. They are shorthands for the ops embedding, lstm and linear.

enum class Utterance : std::uint8_t { question, answer };

/// Reads the graph's input.
struct Embedding {
  Utterance utterance;
  int words;
  int features;
};
/// An LSTM over the question. Its output is its last hidden vector and cell, end to end.
struct Encoder {
  int features;
};
/// An LSTM over the answer. Its second input is an Encoder's output, from which it starts.
struct Decoder {};
/// A linear layer on each token of the answer.
struct Readout {
  int words;
};

using Layer =
    std::variant<Convolution, Linear, BatchNorm, Relu, MaxPool, AveragePool, AdaptiveAveragePool,
                 Flatten, Dropout, Add, Concatenate, Custom, Embedding, Encoder, Decoder, Readout>;

inline bool is_on_sequences(const Layer& layer) {
  return std::holds_alternative<Embedding>(layer) || std::holds_alternative<Encoder>(layer) ||
         std::holds_alternative<Decoder>(layer) || std::holds_alternative<Readout>(layer);
}

}  // namespace roundel::nn
