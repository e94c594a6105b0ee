// Tests what the comparison with Transformers cannot reach: dropout, chunks, 16 bits, the cache and
// the memory plan.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "models/language/transformer.hpp"
#include "nn/harness.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::testing {
namespace {

constexpr int vocabulary = 11;

models::TransformerConfig tiny_config(const std::string& type, int positions = 4096) {
  return models::parse_config(
      R"({"vocab_size": 11, "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2,
          "num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3,
          "model_type": ")" +
          type + R"(", "max_position_embeddings": )" + std::to_string(positions) + "}",
      "config.json");
}

struct TransformerSetup {
  nn::Precision precision = nn::Precision::fp32;
  nn::Recompute recompute = nn::Recompute::cheap_ops;
};

/// Trains on two samples, of which the second is short and has few targets.
class TransformerRig {
 public:
  explicit TransformerRig(const nn::Graph& graph, TransformerSetup setup = {})
      : length_(graph.input().width),
        backend_(make_tested_backend(2, setup.precision)),
        totals_(backend_->memory().allocate<float>(nn::total_count)),
        network(*backend_, graph, 2, allocate_gradients(graph), nn::WeightLayout::backend,
                setup.recompute),
        weights(graph.initial_weights(1)) {
    for (std::size_t index = 0; index < weights.size(); ++index) {
      weights[index] += 0.2F * nn::random_uniform(2, index) - 0.1F;
    }
  }

  Outcome train(bool has_targets = true) {
    std::vector<std::int32_t> tokens(std::size_t{4} * length_, -1);
    for (int step = 0; step < length_; ++step) {
      tokens[step] = step * step % vocabulary;
      if (has_targets) tokens[length_ + step] = (3 * step + 1) % vocabulary;
      if (step < length_ / 2) tokens[2 * length_ + step] = (5 * step) % vocabulary;
    }
    if (has_targets) tokens[3 * length_ + 1] = 0;
    const std::array<std::int64_t, 2> indices{9, 4};
    network.parameters().set_weights(weights);
    network.forward({2, nn::SampleType::token, reinterpret_cast<const std::byte*>(tokens.data()),
                     nullptr, indices.data()},
                    {mask_key});
    network.cross_entropy({}, totals_.span());
    network.backward([](std::size_t) {});
    std::array<float, nn::total_count> totals{};
    backend_->memory().download(totals.data(), totals_.span());
    Outcome outcome{totals[nn::total_loss], 0, 0, static_cast<int>(totals[nn::total_targets]), {}};
    for (const nn::Buffer<float>& gradient : gradients_) {
      std::vector<float> values(gradient.span().size());
      backend_->memory().download(values.data(), gradient.span());
      outcome.gradient.insert(outcome.gradient.end(), values.begin(), values.end());
    }
    return outcome;
  }

 private:
  std::vector<nn::DeviceSpan<float>> allocate_gradients(const nn::Graph& graph) {
    std::vector<nn::DeviceSpan<float>> spans;
    for (const nn::Parameter& parameter : graph.parameters()) {
      spans.push_back(
          gradients_.emplace_back(backend_->memory().allocate<float>(parameter.count())).span());
    }
    return spans;
  }

  int length_;
  std::unique_ptr<nn::Backend> backend_;
  nn::Buffer<float> totals_;
  std::vector<nn::Buffer<float>> gradients_;

 public:
  nn::Network network;
  std::vector<float> weights;
};

double gradient_norm(const Outcome& outcome) {
  return std::sqrt(std::inner_product(outcome.gradient.begin(), outcome.gradient.end(),
                                      outcome.gradient.begin(), 0.0));
}

void expect_near_outcome(Outcome found, const Outcome& expected, double tolerance) {
  EXPECT_NEAR(found.loss, expected.loss, tolerance * expected.loss);
  ASSERT_EQ(found.gradient.size(), expected.gradient.size());
  for (std::size_t index = 0; index < found.gradient.size(); ++index)
    found.gradient[index] -= expected.gradient[index];
  EXPECT_LE(gradient_norm(found), tolerance * gradient_norm(expected));
}

class Transformer : public ::testing::TestWithParam<const char*> {
 protected:
  static nn::Graph graph_of(const models::TransformerOptions& options) {
    return models::build_transformer(
        tiny_config(GetParam(), std::max(options.seq_len, options.cache_length)), options);
  }
};
INSTANTIATE_TEST_SUITE_P(, Transformer, ::testing::Values("gpt2", "qwen2"));

TEST_P(Transformer, TheGradientWithDropoutIsTheSlopeOfTheLoss) {
  TransformerRig rig(graph_of({6, 0.3F}));
  const Outcome outcome = rig.train();
  EXPECT_EQ(outcome.targets, 7);
  EXPECT_NE(outcome.loss, TransformerRig(graph_of({6, 0})).train().loss);
  const std::vector<float> start = rig.weights;
  const double norm = gradient_norm(outcome);
  const auto loss_after = [&](double distance) {
    for (std::size_t index = 0; index < start.size(); ++index) {
      rig.weights[index] =
          static_cast<float>(start[index] + distance * outcome.gradient[index] / norm);
    }
    return rig.train().loss;
  };
  EXPECT_NEAR((loss_after(1e-3) - loss_after(-1e-3)) / 2e-3, norm, 2e-3 * norm);
}

TEST_P(Transformer, RecomputingChangesNoBit) {
  for (const int lora_rank : {0, 2}) {
    const nn::Graph graph = graph_of({6, 0.3F, lora_rank});
    expect_near_outcome(TransformerRig(graph, {.recompute = nn::Recompute::blocks}).train(),
                        TransformerRig(graph).train(), 0);
  }
}

TEST_P(Transformer, IsCloseInSixteenBits) {
  for (const nn::Precision precision : {nn::Precision::bf16, nn::Precision::fp16}) {
    // Any processor can keep a transformer's activations in bf16, since it multiplies in fp32.
    const bool is_cpu = make_tested_backend(1)->name() == "cpu";
    if (is_cpu ? precision == nn::Precision::fp16 : !tested_back_end_computes_in(precision))
      continue;
    for (const int lora_rank : {0, 2}) {
      const nn::Graph graph = graph_of({6, 0.1F, lora_rank});
      const Outcome exact = TransformerRig(graph).train();
      const Outcome rounded = TransformerRig(graph, {precision}).train();
      EXPECT_NE(rounded.gradient, exact.gradient);
      expect_near_outcome(rounded, exact, precision == nn::Precision::bf16 ? 0.05 : 0.007);
    }
  }
}

TEST_P(Transformer, ABatchWithoutTargetsGivesZeros) {
  TransformerRig rig(graph_of({6, 0}));
  rig.train();
  const Outcome outcome = rig.train(/*has_targets=*/false);
  EXPECT_EQ(outcome.loss, 0);
  EXPECT_EQ(gradient_norm(outcome), 0);
}

TEST_P(Transformer, ActivationsGrowInLineWithTheLength) {
  const auto bytes = [](int length, nn::Recompute recompute) {
    return static_cast<double>(
        TransformerRig(graph_of({length, 0}), {.recompute = recompute}).network.activation_bytes());
  };
  const double longest = bytes(2560, nn::Recompute::cheap_ops);
  EXPECT_LT(longest, 10.1 * bytes(256, nn::Recompute::cheap_ops));
  EXPECT_LT(bytes(2560, nn::Recompute::blocks), longest);
}

TEST_P(Transformer, TheCacheGivesTheLogitsOfOnePass) {
  const std::unique_ptr<nn::Backend> backend = make_tested_backend(1);
  const nn::Graph graph = graph_of({.seq_len = 7, .dropout = 0, .cache_length = 7});
  const auto logits_after = [&](const std::vector<int>& passes) {
    nn::Network network(*backend, graph, 1);
    network.parameters().set_weights(graph.initial_weights(1));
    int position = 0;
    for (const int count : passes) {
      std::vector<std::int32_t> tokens(14, -1);
      std::iota(tokens.begin(), tokens.begin() + count, position);
      const std::int32_t label = 0;
      const std::int64_t index = 0;
      network.forward({1, nn::SampleType::token, reinterpret_cast<const std::byte*>(tokens.data()),
                       &label, &index, position});
      position += count;
    }
    return nn::download(*backend, network.output());
  };
  const std::vector<float> whole = logits_after({7});
  const std::vector<float> in_parts = logits_after({3, 1, 2, 1});
  for (int token = 0; token < vocabulary; ++token) EXPECT_NEAR(in_parts[token], whole[token], 1e-5);
}

nn::Graph causal_graph(int length, int width) {
  nn::Graph graph = nn::Graph::with_inputs(
      {{.name = "tokens", .type = {{length}, nn::DType::int32, 0}, .causal = true}});
  graph.apply(nn::ops::embedding(vocabulary, width), {graph.tip()}, "embedding");
  return graph;
}

TEST(LanguageOps, ChunksOfLogitsAddUpToTheWhole) {
  const auto outcome = [](std::int64_t max_logits) {
    nn::Graph graph = causal_graph(10, 3);
    graph.apply(nn::ops::linear_cross_entropy({2051, max_logits}), {graph.tip()}, "head");
    return TransformerRig(graph).train();
  };
  expect_near_outcome(outcome(7000), outcome(1 << 20), 1e-6);
}

// The sample is longer than any back end's block of queries.
TEST(LanguageOps, AKeysGradientAddsUpOverBlocksOfQueries) {
  nn::Graph graph = causal_graph(260, 8);
  graph.apply(nn::ops::causal_attention({2, 1, 2, 0.5F}), {graph.tip()});
  graph.apply(nn::ops::linear_cross_entropy({vocabulary}), {graph.tip()}, "head");
  TransformerRig rig(graph);
  const Outcome outcome = rig.train();
  const std::size_t tested = 8 * 4 + 5;  // An element of a key, which many blocks see.
  const auto loss_after = [&, start = rig.weights[tested]](float change) {
    rig.weights[tested] = start + change;
    return rig.train().loss;
  };
  EXPECT_NEAR((loss_after(0.05F) - loss_after(-0.05F)) / 0.1, outcome.gradient[tested],
              0.003 + 0.01 * std::abs(outcome.gradient[tested]));
}

TEST(LanguageOps, OpsRefuseTheWrongKindOfSequence) {
  nn::Graph graph = causal_graph(4, 2);
  EXPECT_THROW(graph.apply(nn::ops::lstm(2), {graph.tip()}), nn::ShapeError);
  nn::Graph dense({6});
  EXPECT_THROW(dense.apply(nn::ops::causal_attention({1, 1, 2, 1}), {dense.tip()}), nn::ShapeError);
}

}  // namespace
}  // namespace roundel::testing
