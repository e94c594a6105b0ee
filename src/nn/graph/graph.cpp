#include "roundel/train/graph.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

#include "base/overloaded.hpp"
#include "nn/graph/random.hpp"
#include "roundel/train/own_layer.hpp"

namespace roundel::nn {
namespace {

struct Window {
  Sides size = 1;
  int stride = 1;
  Sides padding = 0;
};

std::optional<Window> window_of(const Layer& layer) {
  if (const auto* convolution = std::get_if<Convolution>(&layer)) {
    return Window{convolution->kernel, convolution->stride, convolution->padding};
  }
  if (const auto* pool = std::get_if<MaxPool>(&layer)) {
    return Window{pool->window, pool->stride, pool->padding};
  }
  if (const auto* pool = std::get_if<AveragePool>(&layer)) {
    return Window{pool->window, pool->stride, pool->padding};
  }
  return std::nullopt;
}

Extent slide(const Window& window, const Extent& input, int channels) {
  const int rows = input.height + 2 * window.padding.height - window.size.height;
  const int columns = input.width + 2 * window.padding.width - window.size.width;
  if (rows < 0 || columns < 0) {
    throw ShapeError("a window of " + std::to_string(window.size.height) + "x" +
                     std::to_string(window.size.width) + " does not fit activations of " +
                     describe(input));
  }
  return {channels, rows / window.stride + 1, columns / window.stride + 1};
}

Extent joined(const Layer& layer, const std::vector<Value>& sources) {
  const bool adds = std::holds_alternative<Add>(layer);
  if (sources.size() < 2 || (adds && sources.size() > 2)) {
    throw ShapeError("an Add joins two inputs, and a Concatenate two or more");
  }
  const Extent& first = sources.front().extent;
  int channels = 0;
  for (const Value& source : sources) {
    if (Extent{adds ? source.extent.channels : first.channels, source.extent.height,
               source.extent.width} != first) {
      throw ShapeError("cannot join " + describe(first) + " and " + describe(source.extent));
    }
    channels += source.extent.channels;
  }
  return {adds ? first.channels : channels, first.height, first.width};
}

Extent sequence_output(const Layer& layer, const std::vector<Value>& sources) {
  const bool decodes = std::holds_alternative<Decoder>(layer);
  if (sources.size() != (decodes ? 2 : 1)) throw ShapeError("a Decoder alone has two inputs");
  const Extent& input = sources.front().extent;
  if (const auto* embedding = std::get_if<Embedding>(&layer))
    return {embedding->features, input.width};
  if (const auto* encoder = std::get_if<Encoder>(&layer)) return {2 * encoder->features};
  return {decodes ? sources[1].extent.channels / 2 : std::get<Readout>(layer).words, input.height};
}

/// The utterance for whose tokens a value has a row each, if it has such rows.
std::optional<Utterance> utterance_of(const Value& value, const std::vector<Node>& nodes) {
  if (value.node == Value::graph_input) return std::nullopt;
  const Layer& layer = nodes.at(value.node).layer;
  if (const auto* embedding = std::get_if<Embedding>(&layer)) return embedding->utterance;
  return std::holds_alternative<Encoder>(layer) ? std::nullopt : std::optional(Utterance::answer);
}

/// A layer on sequences takes its row count from the data, so on other rows it reads past them.
bool reads_its_own_rows(const Layer& layer, const std::vector<Value>& sources,
                        const std::vector<Node>& nodes) {
  if (std::holds_alternative<Embedding>(layer)) return true;
  const bool encodes = std::holds_alternative<Encoder>(layer);
  if (utterance_of(sources[0], nodes) != (encodes ? Utterance::question : Utterance::answer)) {
    return false;
  }
  return !std::holds_alternative<Decoder>(layer) ||
         (sources[1].node != Value::graph_input && !utterance_of(sources[1], nodes));
}

/// Users write graphs too, and a back end would divide by these or read past its memory.
bool has_sound_fields(const Layer& layer) {
  if (const auto* dropout = std::get_if<Dropout>(&layer))
    return dropout->rate >= 0 && dropout->rate < 1;
  if (const auto* own = std::get_if<Own>(&layer)) return own->layer != nullptr;
  const auto window = window_of(layer);
  if (!window) return true;
  const auto fits = [](int size, int padding) { return padding >= 0 && padding < size; };
  return window->stride > 0 && fits(window->size.height, window->padding.height) &&
         fits(window->size.width, window->padding.width);
}

Extent output_of(const Layer& layer, const std::vector<Value>& sources) {
  if (is_on_sequences(layer)) return sequence_output(layer, sources);
  if (std::holds_alternative<Add>(layer) || std::holds_alternative<Concatenate>(layer)) {
    return joined(layer, sources);
  }
  if (sources.size() != 1) throw ShapeError("only an Add or a Concatenate has several inputs");
  const Extent& input = sources.front().extent;
  if (const auto* own = std::get_if<Own>(&layer)) return own->layer->output(input);
  if (const auto window = window_of(layer)) {
    const auto* convolution = std::get_if<Convolution>(&layer);
    return slide(*window, input, convolution != nullptr ? convolution->channels : input.channels);
  }
  if (const auto* pool = std::get_if<AdaptiveAveragePool>(&layer)) {
    return {input.channels, pool->side, pool->side};
  }
  if (const auto* linear = std::get_if<Linear>(&layer)) {
    if (input.area() != 1) throw ShapeError("a linear layer needs a flattened input");
    return {linear->features};
  }
  if (std::holds_alternative<Flatten>(layer)) {
    if (input.count() > std::numeric_limits<int>::max()) {
      throw ShapeError(describe(input) + " is too large to flatten");
    }
    return {static_cast<int>(input.count())};
  }
  return input;
}

std::vector<Parameter> weight_and_bias(const std::string& name, std::vector<std::int64_t> shape,
                                       bool bias) {
  Parameter weight{name + ".weight", std::move(shape)};
  const std::int64_t outputs = weight.shape.front();
  const std::int64_t fan_in = static_cast<std::int64_t>(weight.count()) / outputs;
  // Kaiming-uniform with a = sqrt(5) comes to this bound, which biases share.
  weight.start = {Distribution::uniform, 1.0F / std::sqrt(static_cast<float>(fan_in))};
  if (!bias) return {weight};
  return {weight, {name + ".bias", {outputs}, weight.start}};
}

std::vector<Parameter> lstm_parameters(const std::string& name, std::int64_t inputs,
                                       std::int64_t features) {
  const Distribution start{Distribution::uniform, 1.0F / std::sqrt(static_cast<float>(features))};
  return {{name + ".weight_ih_l0", {4 * features, inputs}, start},
          {name + ".weight_hh_l0", {4 * features, features}, start},
          {name + ".bias_ih_l0", {4 * features}, start},
          {name + ".bias_hh_l0", {4 * features}, start}};
}

std::vector<Parameter> parameters_of(const Node& node, const std::string& name) {
  using List = std::vector<Parameter>;
  const std::int64_t inputs = node.input.channels;
  const std::int64_t outputs = node.output.channels;
  constexpr Distribution ones{Distribution::constant, 1.0F};
  return std::visit(
      Overloaded{
          [&](const Convolution& layer) {
            return weight_and_bias(name, {outputs, inputs, layer.kernel.height, layer.kernel.width},
                                   layer.bias);
          },
          [&](const Linear&) {
            return weight_and_bias(name, {outputs, inputs}, true);
          },
          [&](const BatchNorm&) {
            return List{{name + ".weight", {outputs}, ones, Role::norm},
                        {name + ".bias", {outputs}, {}, Role::norm},
                        {name + ".running_mean", {outputs}, {}, Role::statistic},
                        {name + ".running_var", {outputs}, ones, Role::statistic}};
          },
          [&](const Embedding& layer) {
            return List{{name + ".weight", {layer.words, outputs}, {Distribution::normal, 1}}};
          },
          [&](const Encoder&) { return lstm_parameters(name, inputs, outputs / 2); },
          [&](const Decoder&) { return lstm_parameters(name, inputs, outputs); },
          [&](const Readout&) {
            return weight_and_bias(name, {outputs, inputs}, true);
          },
          [&](const Own& own) {
            List list = own.layer->parameters(node.input);
            for (Parameter& parameter : list) parameter.name = name + "." + parameter.name;
            return list;
          },
          [](const auto&) { return List{}; }},
      node.layer);
}

/// The part of a node's input that the `used` part of its output needs, if the rest can be cut.
std::optional<Extent> used_input(const Node& node, const Extent& used) {
  if (node.sources.size() > 1 || node.sources[0].node != node.index - 1) return std::nullopt;
  if (std::holds_alternative<Relu>(node.layer)) return used;
  // Padding would stand in for cut values.
  if (const auto window = window_of(node.layer);
      window && window->padding.height == 0 && window->padding.width == 0) {
    return Extent{node.input.channels, (used.height - 1) * window->stride + window->size.height,
                  (used.width - 1) * window->stride + window->size.width};
  }
  if (std::holds_alternative<Flatten>(node.layer) || node.input.area() == 1) return node.input;
  return std::nullopt;
}

float draw(const Distribution& distribution, std::uint64_t key, std::uint64_t counter) {
  if (distribution.kind == Distribution::constant) return distribution.scale;
  const float uniform = random_uniform(key, counter);
  if (distribution.kind == Distribution::uniform) return distribution.scale * (2 * uniform - 1);
  // Box and Muller's transform.
  const float angle = 2 * std::numbers::pi_v<float> * random_uniform(scramble(key), counter);
  return distribution.scale * std::sqrt(-2 * std::log(1 - uniform)) * std::cos(angle);
}

}  // namespace

std::size_t Parameter::count() const {
  std::size_t product = 1;
  for (const std::int64_t size : shape) product *= static_cast<std::size_t>(size);
  return product;
}

Graph& Graph::join(const Layer& layer, const std::vector<Value>& sources, const std::string& name) {
  if (!nodes_.empty() && is_on_sequences(layer) != has_sequences()) {
    throw ShapeError("layers on sequences do not mix with the others");
  }
  const std::string place = "layer " + (name.empty() ? std::to_string(nodes_.size()) : name);
  if (!has_sound_fields(layer)) {
    throw ShapeError(place + " is null, or has a window, stride, padding or rate out of range");
  }
  const Extent output = output_of(layer, sources);
  if (std::min({output.channels, output.height, output.width}) < 1) {
    throw ShapeError(place + " would give " + describe(output));
  }
  if (is_on_sequences(layer) && !reads_its_own_rows(layer, sources, nodes_)) {
    throw ShapeError(place +
                     " has the wrong input: an Encoder reads the question, a Decoder the answer "
                     "and an Encoder, and a Readout the answer");
  }
  Node node{layer, sources, sources.front().extent, output, static_cast<int>(nodes_.size())};
  const std::vector<Parameter> own = parameters_of(node, name);
  parameters_.insert(parameters_.end(), own.begin(), own.end());
  node.parameter_count = own.size();
  for (const Value& source : sources) {
    if (source.node != Value::graph_input) ++nodes_.at(source.node).readers;
  }
  tip_ = {node.index, output};
  nodes_.push_back(std::move(node));
  return *this;
}

Graph& Graph::add(const Layer& layer, const std::string& name) { return join(layer, {tip_}, name); }

Graph& Graph::from(const Value& value) {
  tip_ = value;
  return *this;
}

Graph& Graph::start(const std::string& parameter, Distribution distribution) {
  const auto found = std::find_if(parameters_.rbegin(), parameters_.rend(),
                                  [&](const Parameter& own) { return own.name == parameter; });
  if (found == parameters_.rend()) throw std::invalid_argument("no parameter is " + parameter);
  found->start = distribution;
  return *this;
}

bool Graph::needs_floats() const {
  const auto is_own = [](const Node& node) { return std::holds_alternative<Own>(node.layer); };
  return has_sequences() || std::any_of(nodes_.begin(), nodes_.end(), is_own);
}

std::size_t Graph::weight_count() const {
  std::size_t total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.count();
  return total;
}

Graph Graph::without_unused_border() const {
  std::optional<Extent> used = output();
  for (auto node = nodes_.rbegin(); used && node != nodes_.rend(); ++node) {
    used = used_input(*node, *used);
  }
  if (!used || has_sequences()) return *this;
  Graph trimmed(*used);
  for (const Node& node : nodes_) trimmed.add(node.layer);
  trimmed.parameters_ = parameters_;
  return trimmed;
}

std::vector<float> Graph::initial_weights(std::uint64_t seed) const {
  const std::uint64_t key = random_key(seed, RandomUse::weights);
  std::vector<float> weights;
  weights.reserve(weight_count());
  for (const Parameter& parameter : parameters_) {
    for (std::size_t left = parameter.count(); left > 0; --left) {
      weights.push_back(draw(parameter.start, key, weights.size()));
    }
  }
  return weights;
}

}  // namespace roundel::nn
