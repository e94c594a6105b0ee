// A graph's parameters: their initial values, sharing, freezing and learning rates.
#include <fnmatch.h>

#include <cmath>
#include <numbers>

#include "nn/graph/op.hpp"
#include "nn/graph/random.hpp"

namespace roundel::nn {
namespace {

float draw(const Distribution& distribution, std::uint64_t key, std::uint64_t counter) {
  if (distribution.kind == Distribution::constant) return distribution.scale;
  const float uniform = random_uniform(key, counter);
  if (distribution.kind == Distribution::uniform) return distribution.scale * (2 * uniform - 1);
  // This is the Box-Muller transform.
  const float angle = 2 * std::numbers::pi_v<float> * random_uniform(scramble(key), counter);
  return distribution.scale * std::sqrt(-2 * std::log(1 - uniform)) * std::cos(angle);
}

std::vector<Parameter*> matching(std::vector<Parameter>& parameters, const std::string& pattern) {
  std::vector<Parameter*> found;
  for (Parameter& parameter : parameters) {
    if (::fnmatch(pattern.c_str(), parameter.name.c_str(), 0) == 0) found.push_back(&parameter);
  }
  if (found.empty()) throw std::invalid_argument("no parameter matches " + pattern);
  return found;
}

}  // namespace

std::size_t Parameter::count() const {
  std::size_t product = 1;
  for (const std::int64_t size : shape) product *= static_cast<std::size_t>(size);
  return product;
}

std::vector<Parameter> weight_and_bias(std::vector<std::int64_t> shape, bool bias) {
  const Parameter filter{"", {shape.begin() + 1, shape.end()}};
  // Kaiming-uniform with a = sqrt(5) comes to this bound, which biases share.
  const Distribution start{Distribution::uniform,
                           1.0F / std::sqrt(static_cast<float>(filter.count()))};
  if (!bias) return {{"weight", std::move(shape), start}};
  return {{"weight", shape, start}, {"bias", {shape.front()}, start}};
}

std::size_t Graph::find_parameter(const std::string& name) const {
  for (std::size_t index = parameters_.size(); index-- > 0;) {
    if (parameters_[index].name == name) return index;
  }
  throw std::invalid_argument("no parameter is " + name);
}

Graph& Graph::start(const std::string& parameter, Distribution distribution) {
  parameters_[find_parameter(parameter)].start = distribution;
  return *this;
}

Graph& Graph::share(const std::string& parameter, const std::string& with) {
  const std::size_t dropped = find_parameter(parameter);
  const std::size_t kept = find_parameter(with);
  const Parameter &one = parameters_[dropped], &other = parameters_[kept];
  if (dropped == kept || one.shape != other.shape || one.role != other.role ||
      one.role == Role::statistic || one.channels_last != other.channels_last) {
    throw ShapeError(parameter + " and " + with + " are not two weights of one shape and kind");
  }
  for (Node& node : nodes_) {
    for (std::size_t& index : node.parameters) {
      if (index == dropped) index = kept;
      if (index > dropped) --index;
    }
  }
  parameters_.erase(parameters_.begin() + static_cast<std::ptrdiff_t>(dropped));
  return *this;
}

Graph& Graph::freeze(const std::string& pattern) {
  for (Parameter* parameter : matching(parameters_, pattern)) parameter->requires_grad = false;
  return *this;
}

Graph& Graph::train_only_adapters(const std::string& pattern) {
  const std::vector<Parameter*> adapters = matching(parameters_, pattern);
  for (Parameter& parameter : parameters_) parameter.requires_grad = parameter.is_saved = false;
  for (Parameter* adapter : adapters) adapter->requires_grad = adapter->is_saved = true;
  return *this;
}

Graph& Graph::scale_learning_rate(const std::string& pattern, float scale) {
  for (Parameter* parameter : matching(parameters_, pattern))
    parameter->learning_rate_scale = scale;
  return *this;
}

std::size_t Graph::weight_count() const {
  std::size_t total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.count();
  return total;
}

void Graph::draw_initial_weights(std::uint64_t seed, std::size_t parameter, std::size_t first,
                                 std::size_t count, float* target) const {
  const std::uint64_t key = random_key(seed, RandomUse::weights);
  for (std::size_t index = 0; index < parameter; ++index) first += parameters_[index].count();
  for (std::size_t index = 0; index < count; ++index) {
    target[index] = draw(parameters_[parameter].start, key, first + index);
  }
}

std::vector<float> Graph::initial_weights(std::uint64_t seed) const {
  std::vector<float> weights(weight_count());
  float* next = weights.data();
  for (std::size_t index = 0; index < parameters_.size(); next += parameters_[index++].count()) {
    draw_initial_weights(seed, index, 0, parameters_[index].count(), next);
  }
  return weights;
}

}  // namespace roundel::nn
