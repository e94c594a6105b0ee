// Small byte-level tokenizers for tests.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "data/bpe/bpe_tokenizer.hpp"
#include "data/formats/strings.hpp"

namespace roundel::testing {

constexpr std::int32_t end_of_text = 256;
constexpr std::int32_t turn_start = 257;
constexpr std::int32_t turn_end = 258;
constexpr const char* chatml_source =
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";

/// Tokens 0 to 255 are the bytes. After three special tokens come the merges' results, from 259 on.
inline nlohmann::json tokenizer_json(
    const std::vector<std::pair<std::string, std::string>>& merges = {}) {
  nlohmann::json result = nlohmann::json::parse(R"({
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "decoder": {"type": "ByteLevel"}, "model": {"type": "BPE", "merges": []}})");
  nlohmann::json& vocabulary = result["model"]["vocab"];
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    std::string token;
    data::append_utf8(token,
                      (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++);
    vocabulary[token] = byte;
  }
  int id = 256;
  for (const char* content : {"<|endoftext|>", "<|im_start|>", "<|im_end|>"}) {
    result["added_tokens"].push_back({{"id", id++}, {"content", content}, {"special", true}});
  }
  for (const auto& [left, right] : merges) {
    vocabulary[left + right] = id++;
    result["model"]["merges"].push_back(nlohmann::json::array({left, right}));
  }
  return result;
}

inline data::BpeTokenizer make_tokenizer(const nlohmann::json& description,
                                         const nlohmann::json& config = {}) {
  return {{{"tokenizer.json", description.dump()}, {"tokenizer_config.json", config.dump()}},
          "model"};
}

}  // namespace roundel::testing
