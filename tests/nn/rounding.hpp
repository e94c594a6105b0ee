// Compares a back end that rounds with the reference.
#pragma once

#include <algorithm>
#include <cmath>

#include "nn/harness.hpp"
#include "nn/layer_cases.hpp"

namespace roundel::testing {

/// The worst parameter's error, as a share of the size of its gradient.
inline double worst_error(const nn::Graph& graph, const Outcome& actual, const Outcome& expected,
                          double scale) {
  double worst = 0;
  std::size_t index = 0;
  for (const nn::Parameter& parameter : graph.parameters()) {
    double error = 0;
    double size = 0;
    for (const std::size_t end = index + parameter.count(); index < end; ++index) {
      error += std::pow(actual.gradient[index] / scale - expected.gradient[index], 2);
      size += std::pow(expected.gradient[index], 2);
    }
    if (!std::isfinite(error)) return INFINITY;
    if (parameter.requires_grad) worst = std::max(worst, std::sqrt(error / size));
  }
  return worst;
}

/// Rounding may tip a ReLU or a maximum the other way, which moves a gradient far more: by a tenth
/// if it is one of a hundred.
inline bool has_switches(const nn::Graph& graph) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(), [](const nn::Node& node) {
    return std::holds_alternative<nn::Relu>(node.layer) ||
           std::holds_alternative<nn::MaxPool>(node.layer);
  });
}

/// `unit` is the most that one rounding changes a factor by, as a share of it. With floats in
/// memory, the libraries may round but need not.
inline void expect_close(const Case& tested, std::unique_ptr<nn::Backend> backend, double unit,
                         bool must_round) {
  const nn::Graph& graph = tested.graph;
  Harness harness(graph, tested.capacity, std::move(backend));
  for (const int count : {tested.capacity, 3}) {
    const Samples samples = random_samples(graph, count, count);
    const Outcome expected = run_reference(graph, harness.weights, samples, true, mask_key, 0.125);
    const Outcome actual = harness.train(samples, {.sample_weight = 16, .label_smoothing = 0.125});
    EXPECT_NEAR(actual.loss, expected.loss, 4 * unit * expected.loss);
    EXPECT_EQ(actual.targets, expected.targets);
    const double error = worst_error(graph, actual, expected, 16);
    EXPECT_LT(error, has_switches(graph) ? 0.25 : 24 * unit);
    if (must_round) {
      EXPECT_GT(error, unit / 16) << "nothing was rounded";
    }
  }
  const Samples samples = random_samples(graph, 2);
  const double expected = run_reference(graph, harness.weights, samples, false, 0).loss;
  EXPECT_NEAR(harness.evaluate(harness.batch_of(samples)).loss, expected, 4 * unit * expected);
}

}  // namespace roundel::testing
