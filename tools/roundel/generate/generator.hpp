// Continues a sequence of tokens on the CPU, with a key-value cache.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "models/language/language_model.hpp"
#include "nn/network.hpp"
#include "roundel/generate/generate.hpp"

namespace roundel::tool {

class Generator {
 public:
  /// The cache holds `context` tokens. Only tokens below `known_tokens` are drawn.
  Generator(const models::LanguageModel& model, int context, int known_tokens,
            const Sampling& sampling);

  /// Draws what follows from 1 to `context` tokens. Only those that differ from the last call's
  /// are computed.
  std::int32_t next_token(const std::vector<std::int32_t>& tokens);

 private:
  std::int32_t draw(const std::vector<float>& logits);

  Sampling sampling_;
  int known_tokens_;
  nn::Graph graph_;
  std::unique_ptr<nn::Backend> backend_;
  std::unique_ptr<nn::Network> network_;
  std::vector<std::int32_t> cached_;
  std::uint64_t draws_ = 0;
};

}  // namespace roundel::tool
