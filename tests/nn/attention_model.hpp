// A small language model around causal attention, and batches for it.
#pragma once

#include <cmath>

#include "nn/harness.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::testing {

struct AttentionModel {
  static constexpr int words = 11;

  int length = 6;
  nn::ops::Attention attention = {.heads = 4, .key_heads = 2, .head_size = 8, .scale = 0.35F};
  bool packed = false;
  int layers = 2;
  bool frozen_keys = false;  ///< The first layer's keys then need no gradient.

  nn::Graph graph() const {
    constexpr int width = 8;
    nn::Graph graph = nn::Graph::with_inputs(
        {{.name = "tokens", .type = {{length}, nn::DType::int32, 0}, .causal = true}});
    graph.apply(nn::ops::embedding(words, width), {graph.input_value(0)}, "words");
    for (int layer = 0; layer < layers; ++layer) {
      const nn::Value hidden = graph.tip();
      const auto project = [&](const std::string& name, int heads) {
        return graph.apply(nn::ops::projection({heads * attention.head_size}), {hidden},
                           name + std::to_string(layer))[0];
      };
      const std::vector<nn::Value> inputs =
          packed ? std::vector{project("joined", attention.heads + 2 * attention.key_heads)}
                 : std::vector{project("queries", attention.heads),
                               project("keys", attention.key_heads),
                               project("values", attention.key_heads)};
      graph.apply(nn::ops::causal_attention(attention), inputs);
      graph.apply(nn::ops::projection({layer + 1 < layers ? width : words}), {graph.tip()},
                  "output" + std::to_string(layer));
    }
    if (frozen_keys) graph.freeze("words.*").freeze("keys0.*");
    return graph;
  }
};

/// One sample for each of `lengths`, in which every token has a label.
class CausalBatch {
 public:
  CausalBatch(const AttentionModel& model, const std::vector<int>& lengths)
      : indices_(lengths.size()) {
    for (const int length : lengths) {
      for (int place = 0; place < 2 * model.length; ++place) {
        const auto word = static_cast<int>(random_bits(9, data_.size()) % AttentionModel::words);
        data_.push_back(place % model.length < length ? word : -1);
      }
    }
  }

  nn::HostBatch get() const {
    return {static_cast<int>(indices_.size()), nn::SampleType::token,
            reinterpret_cast<const std::byte*>(data_.data()), nullptr, indices_.data()};
  }

 private:
  std::vector<std::int32_t> data_;
  std::vector<std::int64_t> indices_;
};

/// Trains on a batch, and compares that with fp32, in which attention always takes the plain path.
inline void expect_like_plain_attention(Harness& tested, const AttentionModel& model,
                                        const std::vector<int>& lengths) {
  const CausalBatch batch(model, lengths);
  const nn::Graph graph = model.graph();
  Harness plain(graph, batch.get().samples);
  // The harness's own weights would saturate the softmax, which magnifies rounding errors.
  const std::vector<float> weights = graph.initial_weights(3);
  for (Harness* harness : {&tested, &plain}) harness->load({weights.begin(), weights.end()});
  const Outcome found = tested.train_on(batch.get());
  const Outcome expected = plain.train_on(batch.get());
  EXPECT_NEAR(found.loss, expected.loss, 0.01 * expected.loss);
  double difference = 0;
  double size = 0;
  for (std::size_t index = 0; index < expected.gradient.size(); ++index) {
    difference += std::pow(found.gradient.at(index) - expected.gradient[index], 2);
    size += std::pow(expected.gradient[index], 2);
  }
  EXPECT_LT(std::sqrt(difference / size), 0.02);
}

}  // namespace roundel::testing
