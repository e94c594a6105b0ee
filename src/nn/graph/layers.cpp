// Graph::add() and Graph::join(), which translate the structs of layers.hpp into ops.
#include <array>

#include "nn/graph/op.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::nn {
namespace {

struct LayerNames {
  const char* op;
  const char* label;
};

/// In the order of the alternatives of Layer.
constexpr std::array<LayerNames, std::variant_size_v<Layer>> layer_names{{
    {"conv2d", "convolution"},
    {"linear", "linear"},
    {"batch_norm", "batch norm"},
    {"relu", "relu"},
    {"max_pool2d", "max pool"},
    {"avg_pool2d", "average pool"},
    {"adaptive_avg_pool2d", "adaptive pool"},
    {"flatten", "flatten"},
    {"dropout", "dropout"},
    {"add", "add"},
    {"concat", "concatenate"},
    {"custom", "own layer"},
    {"embedding", "embedding"},
    {"lstm", "encoder"},
    {"lstm", "decoder"},
    {"linear", "readout"},
}};

Op encoder_decoder_op(const Layer& layer, const std::vector<Value>& sources) {
  const bool decodes = std::holds_alternative<Decoder>(layer);
  if (sources.size() != (decodes ? 2 : 1)) throw ShapeError("a Decoder alone has two inputs");
  if (const auto* table = std::get_if<Embedding>(&layer)) {
    return ops::embedding(table->words, table->features);
  }
  const auto* encoder = std::get_if<Encoder>(&layer);
  const Utterance expected = encoder != nullptr ? Utterance::question : Utterance::answer;
  if (sources[0].type.sequence != static_cast<int>(expected)) {
    throw ShapeError(
        "a layer has the wrong input: an Encoder reads the question, a Decoder the answer and an "
        "Encoder, and a Readout the answer");
  }
  if (encoder != nullptr) return ops::lstm(encoder->features);
  if (decodes) return ops::lstm(sources[1].extent.channels / 2);
  return {"linear", Linear{std::get<Readout>(layer).words}};
}

}  // namespace

Graph& Graph::join(const Layer& layer, const std::vector<Value>& sources, const std::string& name) {
  std::vector<Value> inputs;
  inputs.reserve(sources.size());
  for (const Value& source : sources) inputs.push_back(resolve(source));
  if (const auto* embedding = std::get_if<Embedding>(&layer); embedding && inputs.size() == 1) {
    // The first Embedding shows that the one input is really two sequences of tokens.
    if (nodes_.empty() && inputs_.size() == 1) {
      inputs_ = {{"question", {{sample_.width}, DType::int32, 0}},
                 {.name = "answer", .type = {{sample_.width}, DType::int32, 1}, .shifted = true}};
    }
    if (inputs_.size() < 2) throw ShapeError("an Embedding needs a question and an answer to read");
    inputs = {input_value(static_cast<int>(embedding->utterance))};
  }
  const auto as_attributes = [](const auto& attributes) { return std::any(attributes); };
  const Op op = is_on_sequences(layer)
                    ? encoder_decoder_op(layer, inputs)
                    : Op{layer_names.at(layer.index()).op, std::visit(as_attributes, layer)};
  const std::vector<Value> results = apply(op, inputs, name);
  if (std::holds_alternative<Encoder>(layer)) last_output_ = tip_ = results.back();
  nodes_.back().layer = layer;
  nodes_.back().output = tip_.extent;
  return *this;
}

Graph& Graph::add(const Layer& layer, const std::string& name) { return join(layer, {tip_}, name); }

std::string label_of(const Node& node) {
  const LayerNames& names = layer_names.at(node.layer.index());
  return node.op.name == names.op ? names.label : node.op.name;
}

}  // namespace roundel::nn
