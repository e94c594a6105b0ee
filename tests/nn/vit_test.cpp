// Tests Vision Transformers and their ops against textbook formulas in double precision, whose
// gradients are finite differences.
#include "models/vision/vit.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "nn/harness.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::testing {
namespace {

using Doubles = std::vector<double>;
using Tokens = std::vector<Doubles>;  ///< An image's tokens are its pixels.

Tokens naive_linear(const Tokens& input, int features, const double* weight, const double* bias) {
  Tokens output;
  for (const Doubles& token : input) {
    Doubles& row = output.emplace_back();
    for (int feature = 0; feature < features; ++feature) {
      row.push_back(std::inner_product(token.begin(), token.end(), weight + feature * token.size(),
                                       bias == nullptr ? 0.0 : bias[feature]));
    }
  }
  return output;
}

/// A patch is in channel, row, column order, as PyTorch's filters are.
Tokens naive_patches(const Tokens& pixels, const nn::SampleShape& image, int side) {
  Tokens patches(pixels.size() / side / side);
  for (int channel = 0; channel < image.channels; ++channel) {
    for (int pixel = 0; pixel < image.area(); ++pixel) {
      patches[pixel / image.width / side * (image.width / side) + pixel % image.width / side]
          .push_back(pixels[pixel][channel]);
    }
  }
  return patches;
}

void naive_layer_norm(Doubles& token, double epsilon, const double* weight, const double* bias) {
  const auto count = static_cast<double>(token.size());
  const double mean = std::accumulate(token.begin(), token.end(), 0.0) / count;
  for (double& value : token) value -= mean;
  const double variance =
      std::inner_product(token.begin(), token.end(), token.begin(), 0.0) / count;
  for (double& value : token) value = value / std::sqrt(variance + epsilon) * *weight++ + *bias++;
}

/// Each token holds its queries, keys and values end to end.
Tokens naive_attention(const Tokens& input, const nn::ops::Attention& op) {
  const std::ptrdiff_t size = op.head_size;
  Tokens output;
  for (const Doubles& token : input) {
    Doubles& row = output.emplace_back(op.heads * size);
    for (int head = 0; head < op.heads; ++head) {
      const double* query = &token[head * size];
      const std::ptrdiff_t key = (op.heads + head * op.key_heads / op.heads) * size;
      double total = 0;
      for (const Doubles& other : input) {
        const double weight =
            std::exp(op.scale * std::inner_product(query, query + size, &other[key], 0.0));
        total += weight;
        for (int at = 0; at < size; ++at) {
          row[head * size + at] += weight * other[key + op.key_heads * size + at];
        }
      }
      for (int at = 0; at < size; ++at) row[head * size + at] /= total;
    }
  }
  return output;
}

/// `x` has the features of all of the node's sources end to end.
Tokens run_naive_op(const nn::Node& node, Tokens x, const double* weight, const double* bias) {
  const std::string& op = node.op.name;
  const int width = node.output.channels;
  if (op == "patch_embedding") {
    x = naive_patches(x, node.input, node.attributes<std::array<int, 2>>()[0]);
  }
  if (op == "patch_embedding" || op == "projection") return naive_linear(x, width, weight, bias);
  if (op == "attention") return naive_attention(x, node.attributes<nn::ops::Attention>());
  if (op == "first_token") return {x.front()};
  if (op == "class_token") x.emplace(x.begin(), weight, weight + width);
  for (Doubles& token : x) {
    if (op == "layer_norm") naive_layer_norm(token, node.attributes<float>(), weight, bias);
    for (int at = 0; at < width; ++at) {
      if (op == "add") token[at] += token[width + at];
      if (op == "add_position_embedding") token[at] += *weight++;
      if (op == "gelu") token[at] *= std::erfc(-token[at] / std::sqrt(2)) / 2;
    }
    token.resize(width);
  }
  return x;
}

double naive_loss(const nn::Graph& graph, const Doubles& weights, const Samples& samples) {
  std::vector<const double*> starts{weights.data()};
  for (const nn::Parameter& parameter : graph.parameters()) {
    starts.push_back(starts.back() + parameter.count());
  }
  double loss = 0;
  auto next = samples.values.begin();
  for (const int label : samples.labels) {
    std::vector<Tokens> values{Tokens(graph.input().area())};
    for (int channel = 0; channel < graph.input().channels; ++channel) {
      for (Doubles& pixel : values.front()) pixel.push_back(*next++);
    }
    for (const nn::Node& node : graph.nodes()) {
      Tokens joined(node.input.area());
      for (const nn::Value& source : node.sources) {
        auto row = joined.begin();
        for (const Doubles& token : values[source.node + 1]) {
          row->insert(row->end(), token.begin(), token.end());
          ++row;
        }
      }
      const auto parameter = [&](std::size_t own) {
        return own < node.parameters.size() ? starts[node.parameters[own]] : nullptr;
      };
      values.push_back(run_naive_op(node, std::move(joined), parameter(0), parameter(1)));
    }
    double total = 0;
    for (const double logit : values.back().front()) total += std::exp(logit);
    loss += std::log(total) - values.back().front()[label];
  }
  return loss;
}

/// A ViT's own initial weights are so small that its attention would be uniform.
Doubles lively_weights(const nn::Graph& graph) {
  Doubles weights(graph.weight_count());
  for (std::size_t index = 0; index < weights.size(); ++index) {
    weights[index] = 1.6F * nn::random_uniform(8, index) - 0.8F;
  }
  return weights;
}

Outcome train_lively(const nn::Graph& graph, const Samples& samples,
                     nn::Precision precision = nn::Precision::fp32) {
  Harness harness(graph, 3, 2, precision);
  harness.load(lively_weights(graph));
  // A full batch comes first, so that a gradient that is not overwritten shows.
  harness.train(random_samples(graph, 3, 99));
  return harness.train(samples);
}

/// Compares the loss, and the gradient of every `step`-th weight.
void expect_like_naive(const nn::Graph& graph, std::size_t step = 1) {
  const Samples samples = random_samples(graph, 2);
  const Outcome found = train_lively(graph, samples);
  Doubles weights = lively_weights(graph);
  EXPECT_NEAR(found.loss, naive_loss(graph, weights, samples), 1e-5);
  std::size_t first = 0;
  for (const nn::Parameter& parameter : graph.parameters()) {
    for (std::size_t index = first; index < first + parameter.count(); index += step) {
      const auto loss_after = [&, start = weights[index]](double change) {
        weights[index] = start + change;
        const double loss = naive_loss(graph, weights, samples);
        weights[index] = start;
        return loss;
      };
      const double slope =
          parameter.requires_grad ? (loss_after(1e-6) - loss_after(-1e-6)) / 2e-6 : 0;
      ASSERT_NEAR(found.gradient[index], slope, 3e-6 + 2e-4 * std::abs(slope)) << parameter.name;
    }
    first += parameter.count();
  }
}

constexpr models::ModelOptions small_images{{2, 4, 6}, 3};

nn::Graph small_vit(bool transformers_names) {
  return models::build_vit(small_images, {.patch_size = 2,
                                          .hidden_size = 6,
                                          .layers = 2,
                                          .heads = 2,
                                          .mlp_size = 5,
                                          .transformers_names = transformers_names});
}

/// The first norm learns only through the input gradient of the patch embedding.
nn::Graph attention_twice(nn::SampleShape input, int patch_size, const nn::ops::Attention& op) {
  const nn::Op joined = nn::ops::projection({(op.heads + 2 * op.key_heads) * op.head_size});
  nn::Graph graph(input);
  for (const nn::Op& next :
       {nn::ops::layer_norm(), nn::ops::patch_embedding(patch_size, 3), joined,
        nn::ops::attention(op), joined, nn::ops::attention(op), nn::ops::first_token()}) {
    graph.apply(next, {graph.tip()}, std::to_string(graph.nodes().size()));
  }
  return graph;
}

class Vit : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, Vit, ::testing::Bool());

TEST_P(Vit, MatchesTheNaiveFormulas) { expect_like_naive(small_vit(GetParam()), 3); }

TEST_P(Vit, TrainsWhatIsNotFrozen) {
  for (const char* pattern : {"*embed*", "*.weight", "*.bias"}) {
    SCOPED_TRACE(pattern);
    expect_like_naive(small_vit(GetParam()).freeze(pattern).freeze("*cls_token"), 17);
  }
}

TEST_P(Vit, AFrozenBackboneHasNoBackwardPass) {
  nn::Graph graph = small_vit(GetParam());
  const std::vector<nn::Parameter> parameters = graph.parameters();
  for (auto next = parameters.begin(); next + 2 != parameters.end(); ++next)
    graph.freeze(next->name);
  Harness harness(graph, 2);
  int backward_stages = 0;
  harness.network.watch_layers(
      [&](const std::string&, bool backward) { backward_stages += backward ? 1 : 0; });
  harness.train(random_samples(graph, 2));
  EXPECT_EQ(backward_stages, 1);
}

TEST_P(Vit, RecomputingChangesNoBit) {
  const nn::Graph graph = small_vit(GetParam());
  Harness harness(graph, 2, make_tested_backend(2), nn::WeightLayout::pytorch,
                  nn::Recompute::blocks);
  harness.load(lively_weights(graph));
  EXPECT_TRUE(harness.network.reruns_stages());
  const Samples samples = random_samples(graph, 2);
  EXPECT_EQ(harness.train(samples).gradient, train_lively(graph, samples).gradient);
}

TEST_P(Vit, IsCloseInBf16) {
  // Any processor can keep a transformer's activations in bf16, since it multiplies in fp32.
  if (make_tested_backend(1)->name() != "cpu" &&
      !tested_back_end_computes_in(nn::Precision::bf16)) {
    GTEST_SKIP() << "it needs Ampere";
  }
  const nn::Graph graph = small_vit(GetParam());
  const Samples samples = random_samples(graph, 2);
  const Doubles exact = train_lively(graph, samples).gradient;
  const Doubles rounded = train_lively(graph, samples, nn::Precision::bf16).gradient;
  const double squared_error =
      std::inner_product(exact.begin(), exact.end(), rounded.begin(), 0.0, std::plus(),
                         [](double one, double other) { return std::pow(one - other, 2); });
  EXPECT_GT(squared_error, 0);
  EXPECT_LT(squared_error,
            1e-3 * std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));
}

// Biases and norms have one dimension, and the class token and the positions have three.
TEST_P(Vit, OnlyMatricesAndFiltersDecay) {
  const nn::Graph graph = small_vit(GetParam());
  for (const nn::Parameter& parameter : graph.parameters()) {
    EXPECT_EQ(parameter.role == nn::Role::weight, parameter.shape.size() % 2 == 0)
        << parameter.name;
  }
}

TEST(VitOps, AProjectionCanBeAddedToItself) {
  nn::Graph graph({3});
  const nn::Value projected = graph.apply(nn::ops::projection({3}), {graph.tip()}, "only").front();
  expect_like_naive(graph.join(nn::Add{}, {projected, projected}));
}

TEST(VitOps, GroupedQueriesAndPatchesPassGradientsOn) {
  expect_like_naive(attention_twice({3, 6, 4}, 2, {4, 2, 2, 0.7F}));
}

// The sample is longer than any back end's block of queries.
TEST(VitOps, AKeysGradientAddsUpOverBlocksOfQueries) {
  expect_like_naive(attention_twice({3, 7, 37}, 1, {1, 1, 3, 2.0F}), 14);
}

// On a processor with AVX2, one thread has a kernel of its own for such layers. Their sizes leave a
// partial block of weights, and each number of rows that a last tile can have.
TEST(VitOps, NarrowLayersGiveOnOneThreadWhatTheyGiveOnTwo) {
  if (make_tested_backend(1)->name() != "cpu") GTEST_SKIP() << "only the CPU has threads";
  nn::Graph graph({1, 257, 1});
  for (const nn::Op& next : {nn::ops::patch_embedding(1, 272), nn::ops::projection({288}),
                             nn::ops::projection({128, false})}) {
    graph.apply(next, {graph.tip()}, std::to_string(graph.nodes().size()));
  }
  graph.apply(nn::ops::reshape({257 * 128}), {graph.tip()});
  for (int count = 1; count <= 6; ++count) {
    const Samples samples = random_samples(graph, count);
    const std::vector<float> expected = Harness(graph, count, 2).logits(samples);
    const std::vector<float> found = Harness(graph, count, 1).logits(samples);
    for (std::size_t at = 0; at < found.size(); ++at) ASSERT_NEAR(found[at], expected[at], 1e-4);
  }
}

TEST(VitOps, TheGradientWithDropoutIsTheSlopeOfTheLoss) {
  const nn::Graph graph = attention_twice({3, 6, 4}, 2, {2, 2, 2, 0.7F, 0.3F});
  const Samples samples = random_samples(graph, 2);
  const Outcome outcome = train_lively(graph, samples);
  EXPECT_GT(std::abs(outcome.loss - naive_loss(graph, lively_weights(graph), samples)), 1e-3);
  Harness harness(graph, 2);
  const auto loss_after = [&](double step) {
    Doubles weights = lively_weights(graph);
    for (std::size_t at = 0; at < weights.size(); ++at) weights[at] += step * outcome.gradient[at];
    harness.load(weights);
    return harness.train(samples).loss;
  };
  const Doubles& gradient = outcome.gradient;
  const double slope = std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0);
  EXPECT_NEAR((loss_after(1e-3) - loss_after(-1e-3)) / 2e-3, slope, 3e-3 * slope);
}

TEST(VitOps, RefuseWhatDoesNotFit) {
  EXPECT_THROW(models::build_vit(small_images, {.patch_size = 4}), nn::ShapeError);
  EXPECT_THROW(models::build_vit(small_images, {.patch_size = 0}), nn::ShapeError);
  EXPECT_THROW(models::build_vit(small_images, {.patch_size = 2, .layers = 0}), nn::ShapeError);
  EXPECT_THROW(models::build_vit(small_images, {.patch_size = 2, .heads = 5}), nn::ShapeError);
  nn::Graph graph({6, 2, 2});
  for (const nn::Op& op : {nn::ops::attention({1, 1, 2, 1}), nn::ops::class_token(),
                           nn::ops::add_position_embedding(), nn::ops::first_token()}) {
    EXPECT_THROW(graph.apply(op, {graph.tip()}), nn::ShapeError) << op.name;
  }
  graph.apply(nn::ops::reshape({4, 6}), {graph.tip()});
  EXPECT_THROW(graph.apply(nn::ops::attention({1, 1, 3, 1}), {graph.tip()}), nn::ShapeError);
  EXPECT_THROW(graph.apply(nn::ops::attention({1, 1, 2, 1, 0, 8}), {graph.tip()}), nn::ShapeError);
}

}  // namespace
}  // namespace roundel::testing
