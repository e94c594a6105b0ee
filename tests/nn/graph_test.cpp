// The typed graph: what it refuses, and the ops that the layers of layers.hpp do not reach.
#include <cmath>
#include <numeric>

#include "nn/harness.hpp"
#include "roundel/train/ops.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

using namespace nn;

Graph words_and_picture() {
  return Graph::with_inputs({{"words", {{4}, DType::int32, 0}}, {"picture", {{2, 2, 3}}}});
}

TEST(TypedGraph, NamesWhatDoesNotFit) {
  Graph graph = words_and_picture();
  const Value picture = graph.input_value(1);
  const Value words = graph.apply(ops::embedding(9, 3), {graph.input_value(0)}, "words")[0];
  const Value padded = graph.apply(ops::pad_packed_sequence(), {words})[0];
  EXPECT_EQ(words.type, (TensorType{{4, 3}, DType::floating, 0}));
  const auto refuses = [&](const Op& op, const std::vector<Value>& sources, const char* reason) {
    return mentions(error_from<ShapeError>([&] { graph.apply(op, sources); }), {reason});
  };
  EXPECT_TRUE(refuses(ops::activation("swash"), {picture}, "sigmoid"));
  EXPECT_TRUE(refuses(ops::activation("tanh"), {graph.input_value(0)}, "cannot read integers"));
  EXPECT_TRUE(refuses(ops::activation("tanh"), {}, "cannot have 0 inputs"));
  EXPECT_TRUE(refuses(ops::embedding(9, 3), {picture}, "cannot read floats"));
  EXPECT_TRUE(refuses({"conv2d", Convolution{1, 1}}, {words}, "pad_packed_sequence"));
  EXPECT_TRUE(refuses({"linear"}, {words}, "lacks the attributes"));
  EXPECT_TRUE(refuses({"add"}, {words, padded}, "different lengths"));
  EXPECT_TRUE(refuses(ops::lstm(2), {words, picture}, "a state of 4"));
  EXPECT_TRUE(refuses(ops::reshape({5}), {picture}, "number of elements"));
  EXPECT_TRUE(refuses(ops::pack_padded_sequence(words), {picture}, "for each token"));
  EXPECT_EQ(graph.nodes().size(), 2U);

  graph.add(Linear{5}, "head");
  EXPECT_THROW(graph.share("head.weight", "words.weight"), ShapeError);
  EXPECT_THROW(graph.freeze("tail.*"), std::invalid_argument);
  EXPECT_THROW(Graph::with_inputs({{"floats", {{4}, DType::floating, 0}}}), ShapeError);
}

TEST(TypedGraph, RefusesGroupsThatAreNotDepthwiseAndFactorsOfOtherChannels) {
  Graph graph({6, 4, 4});
  for (const auto& [channels, groups] : {std::pair{6, 2}, {12, 6}, {3, 3}, {6, 0}, {6, -6}}) {
    const Convolution layer{.channels = channels, .kernel = 3, .groups = groups};
    EXPECT_TRUE(mentions(error_from<ShapeError>([&] { graph.add(layer, "grouped"); }),
                         {"layer grouped", "depthwise"}));
  }
  const Value image = graph.tip();
  const Value narrow = graph.add(Convolution{5, 4}, "narrow").tip();
  for (const Value& factors : {image, narrow}) {
    EXPECT_TRUE(mentions(error_from<ShapeError>([&] {
                           graph.apply(ops::scale_channels(), {image, factors});
                         }),
                         {"one factor for each channel"}));
  }
}

// The test goes through the list, so that it covers a new activation too.
template <class Function>
void expect_true_slope(Function /*function*/) {
  SCOPED_TRACE(Function::name);
  Graph graph({3});
  graph.add(Linear{8}, "front").apply(ops::activation(Function::name), {graph.tip()});
  Harness harness(graph.add(Linear{4}, "back"), 2);
  const Samples samples = random_samples(graph, 2);
  const std::vector<double> gradient = harness.train(samples).gradient;
  for (std::size_t index = 0; index < 24; ++index) {
    const auto loss_at = [&](double step) {
      std::vector<double> moved = harness.weights;
      moved[index] += step;
      harness.load(moved);
      return harness.train(samples).loss;
    };
    EXPECT_NEAR((loss_at(1e-3) - loss_at(-1e-3)) / 2e-3, gradient[index], 2e-3) << index;
  }
}

TEST(Activations, EachAgreesWithFiniteDifferences) {
  []<class... Functions>(std::variant<Functions...>) {
    (expect_true_slope(Functions{}), ...);
  }(Activation{});
}

TEST(TypedGraph, ADenseIntegerInputHasAWordZeroAndALabelForEachRow) {
  Graph graph = Graph::with_inputs({{"ids", {{2}, DType::int32}}});
  graph.apply(ops::embedding(3, 4), {graph.tip()}, "table");
  Harness harness(graph, 2);
  const std::array<std::int32_t, 4> ids{0, 2, 2, 1}, labels{3, 0, 1, 1};
  const std::array<std::int64_t, 2> indices{0, 1};
  const Outcome outcome =
      harness.train_on({2, SampleType::token, reinterpret_cast<const std::byte*>(ids.data()),
                        labels.data(), indices.data()});
  double loss = 0;
  std::vector<double> gradient(12);
  for (int row = 0; row < 4; ++row) {
    const double* logits = &harness.weights[4 * ids[row]];
    const double sum = std::accumulate(logits, logits + 4, 0.0, [](double so_far, double logit) {
      return so_far + std::exp(logit);
    });
    loss += std::log(sum) - logits[labels[row]];
    for (int at = 0; at < 4; ++at) {
      gradient[4 * ids[row] + at] += std::exp(logits[at]) / sum - (at == labels[row] ? 1 : 0);
    }
  }
  EXPECT_NEAR(outcome.loss, loss, 1e-4);
  for (int at = 0; at < 12; ++at) EXPECT_NEAR(outcome.gradient[at], gradient[at], 1e-5) << at;
}

// If masks followed the packed rows, a sample's would depend on the others on its rank.
TEST(TypedGraph, DropoutOnASequenceDoesNotDependOnTheRestOfTheBatch) {
  Graph graph({1, 2, 4});
  graph.add(Embedding{Utterance::answer, 7, 16}, "words").add(Dropout{0.5F});
  Harness harness(graph.add(Linear{7}, "head"), 2);
  const Samples first{{4, 0, 0, 0, 5, 6, 0, 0}, {0}, {10}};
  const Samples second{{4, 0, 0, 0, 6, 4, 5, 0}, {0}, {20}};
  Samples both{first.values, {0, 0}, {10, 20}};
  both.values.insert(both.values.end(), second.values.begin(), second.values.end());
  const double apart = harness.train(first).loss + harness.train(second).loss;
  EXPECT_NEAR(harness.train(both).loss, apart, 1e-5 * apart);
  EXPECT_GT(std::abs(harness.evaluate(harness.batch_of(both)).loss - apart), 1e-2);
}

TEST(TypedGraph, AFrozenFrontHasNoBackwardPass) {
  Graph graph({2, 3, 3});
  graph.add(Convolution{3, 2}, "front").add(BatchNorm{}, "front_norm").add(Flatten{});
  Harness all(graph.add(Linear{4}, "back").freeze("*.running_*"), 2);
  Harness frozen(graph.freeze("front*"), 2);
  std::vector<std::string> stages;
  frozen.network.watch_layers([&](const std::string& name, bool backward) {
    if (backward) stages.push_back(name);
  });
  const Samples samples = random_samples(graph, 2);
  std::vector<double> expected = all.train(samples).gradient;
  std::fill(expected.begin(), expected.end() - 4 * 12 - 4, 0);
  EXPECT_EQ(frozen.train(samples).gradient, expected);
  EXPECT_EQ(stages, std::vector<std::string>{"back: linear"});
}

TEST(FrozenLayers, KeepNoActivationsAtTheFront) {
  const auto bytes_at_depth = [](int depth) {
    Graph graph({8, 16, 16});
    for (int layer = 0; layer < depth; ++layer) {
      graph.add(Convolution{8, 1}, "front").add(BatchNorm{}, "front_norm").add(Relu{});
    }
    graph.add(AdaptiveAveragePool{1}).add(Linear{4}, "back").freeze("front*");
    return Harness(graph, 4).network.activation_bytes();
  };
  EXPECT_EQ(bytes_at_depth(6), bytes_at_depth(3));
}

TEST(FrozenLayers, MakeNoSumsOverRanks) {
  Graph graph({2, 3, 3});
  graph.add(Convolution{3, 2}, "front").add(BatchNorm{}, "frozen").add(Convolution{5, 1}, "middle");
  graph.add(BatchNorm{}, "trained")
      .add(Flatten{})
      .add(Linear{4}, "back")
      .freeze("frozen.running_*");
  std::vector<std::size_t> sizes;
  const SumOverRanks sum = [&](DeviceSpan<double> sums) { sizes.push_back(sums.size()); };
  Harness harness(graph, 2);
  harness.train(random_samples(graph, 2), {.sum_over_ranks = &sum});
  harness.network.join_training(&sum);
  // Both passes of the trained norm, on a rank with samples and on one without.
  EXPECT_EQ(sizes, std::vector<std::size_t>(4, 2 * 5 + 1));
}

}  // namespace
}  // namespace roundel::testing
