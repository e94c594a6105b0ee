#include "data/text/dialogues.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "data/index/index_file.hpp"
#include "nn/graph/random.hpp"

namespace roundel::data {

Dialogues::Dialogues(const std::string& source, int length, SharedArray<std::int32_t> tokens)
    : Dataset({.source = source,
               .label_source = source,
               .extent = {1, 2, length},
               .type = nn::SampleType::token,
               .labels = {},
               .shared_labels = zero_labels(tokens.size() / (2 * std::size_t(length)))}),
      tokens_(std::move(tokens)) {
  if (tokens_.empty()) throw InputError(source, "holds no question with an answer");
}

void Dialogues::read(std::int64_t index, std::byte* target) const {
  std::memcpy(target, &tokens_[index * extent().count()], nn::sample_bytes(extent(), type()));
}

std::span<const std::int32_t> Dialogues::sentence(std::int64_t index, bool answer) const {
  const auto first = tokens_.begin() + (2 * index + (answer ? 1 : 0)) * extent().width;
  return {first, std::find(first, first + extent().width, nn::padding_token)};
}

std::vector<int> Dialogues::lengths() const {
  std::vector<int> keys(size());
  for (std::int64_t index = 0; index < size(); ++index) {
    keys[index] = static_cast<int>(sentence(index, true).size() * (extent().width + 1) +
                                   sentence(index, false).size());
  }
  return keys;
}

double Dialogues::unigram_perplexity(const Dialogues& held_out, int words) const {
  // Add-one smoothing keeps every token possible.
  std::vector<double> counts(words, 1);
  double total = words;
  for (std::int64_t index = 0; index < size(); ++index) {
    for (const std::int32_t token : sentence(index, true)) ++counts[token], ++total;
  }
  double loss = 0;
  double targets = 0;
  for (std::int64_t index = 0; index < held_out.size(); ++index) {
    for (const std::int32_t token : held_out.sentence(index, true)) {
      loss -= std::log(counts[token] / total);
      ++targets;
    }
  }
  return std::exp(loss / targets);
}

WordCounts count_words(const std::vector<Conversation>& conversations) {
  WordCounts counts;
  for (const Conversation& conversation : conversations) {
    for (const std::string& sentence : conversation) {
      for (const std::string& word : split_words(sentence)) ++counts[word];
    }
  }
  return counts;
}

std::unique_ptr<Dialogues> encode_pairs(const std::string& source,
                                        const std::vector<Conversation>& conversations,
                                        const Vocabulary& vocabulary, int length) {
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> pair(2 * std::size_t(length));
  const std::span question = std::span(pair).first(length);
  const std::span answer = std::span(pair).last(length);
  for (const Conversation& conversation : conversations) {
    for (std::size_t turn = 1; turn < conversation.size(); ++turn) {
      const int asked = vocabulary.encode(conversation[turn - 1], false, question);
      vocabulary.encode(conversation[turn], true, answer);
      if (asked > 0 && answer.front() != nn::end_token)
        tokens.insert(tokens.end(), pair.begin(), pair.end());
    }
  }
  return std::make_unique<Dialogues>(source, length, std::move(tokens));
}

std::unique_ptr<Dialogues> make_synthetic_dialogues(int words, int length, Split split) {
  const std::uint64_t key = random_bits(nn::random_key(0, nn::RandomUse::synthetic_data),
                                        split == Split::training ? 3 : 4);
  const std::size_t pairs = split == Split::training ? 65536 : 128;
  std::vector<std::int32_t> tokens(2 * pairs * length);
  std::uint64_t word = 0;
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    word =
        (index / length % 2 == 0 ? random_bits(key, index) : word + 1) % (words - nn::first_word);
    tokens[index] = nn::first_word + static_cast<std::int32_t>(word);
  }
  return std::make_unique<Dialogues>("synthetic data", length, std::move(tokens));
}

}  // namespace roundel::data
