#include "roundel/generate/generator.hpp"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/language/pretrained_weights.hpp"
#include "models/language/transformer.hpp"
#include "nn/graph/random.hpp"

namespace roundel::tool {
namespace {

/// A long prompt is read in passes of this many tokens.
constexpr int tokens_in_a_pass = 256;

}  // namespace

Generator::Generator(const models::LanguageModel& model, int context, int known_tokens,
                     const Sampling& sampling)
    : sampling_(sampling),
      known_tokens_(std::min(known_tokens, model.config.vocab_size)),
      graph_(models::build_transformer(
          model.config,
          {.seq_len = std::min(context, tokens_in_a_pass), .dropout = 0, .cache_length = context})),
      backend_(nn::make_cpu_backend(omp_get_max_threads())) {
  // The weights are checked first, so that no network is allocated for sizes that they contradict.
  const models::PretrainedWeights weights(model, graph_);
  network_ = std::make_unique<nn::Network>(*backend_, graph_, 1);
  for (std::size_t index = 0; index < graph_.parameters().size(); ++index) {
    const nn::DeviceSpan<float> tensor = network_->parameters().tensors()[index];
    weights.read(index, 0, {tensor.address(), tensor.size()});
  }
}

std::int32_t Generator::next_token(const std::vector<std::int32_t>& tokens) {
  const int length = graph_.input().width;
  const std::int32_t label = 0;
  const std::int64_t index = 0;
  // The last token is always computed, since its logits are not cached.
  auto next = std::mismatch(tokens.begin(), tokens.end() - 1, cached_.begin(), cached_.end()).first;
  while (next != tokens.end()) {
    std::vector<std::int32_t> sample(graph_.input().count(), -1);
    const std::ptrdiff_t count = std::min<std::ptrdiff_t>(length, tokens.end() - next);
    std::copy_n(next, count, sample.begin());
    network_->forward({1, nn::SampleType::token, reinterpret_cast<const std::byte*>(sample.data()),
                       &label, &index, static_cast<int>(next - tokens.begin())});
    next += count;
  }
  cached_ = tokens;
  return draw(nn::download(*backend_, network_->output()));
}

std::int32_t Generator::draw(const std::vector<float>& logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw std::runtime_error("the model's logits are not finite");
  }
  const auto best = std::max_element(logits.begin(), logits.begin() + known_tokens_);
  if (sampling_.temperature == 0) return static_cast<std::int32_t>(best - logits.begin());
  std::vector<std::int32_t> order(known_tokens_);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::int32_t token) { return logits[token]; });
  if (sampling_.top_k > 0) order.resize(std::min(sampling_.top_k, known_tokens_));
  std::vector<double> sums;
  sums.reserve(order.size());
  for (const std::int32_t token : order) {
    sums.push_back((sums.empty() ? 0 : sums.back()) +
                   std::exp((logits[token] - *best) / sampling_.temperature));
  }
  // The likeliest tokens that together reach top_p are kept.
  const double kept = *std::ranges::lower_bound(sums, sampling_.top_p * sums.back());
  const double drawn = kept * nn::random_uniform(scramble(sampling_.seed), draws_++);
  return order[std::ranges::upper_bound(sums, drawn) - sums.begin()];
}

}  // namespace roundel::tool
