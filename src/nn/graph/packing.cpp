#include "nn/graph/packing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <tuple>

namespace roundel::nn {

TokenLimits::TokenLimits(const Graph& graph)
    : length_(graph.input().width), embedded_{}, predicted_(graph.output().channels) {
  embedded_.fill(std::numeric_limits<int>::max());
  for (const Node& node : graph.nodes()) {
    if (const auto* embedding = std::get_if<Embedding>(&node.layer)) {
      int& words = embedded_[static_cast<int>(embedding->utterance)];
      words = std::min(words, embedding->words);
    }
  }
}

std::string TokenLimits::fault_in(const std::int32_t* sample) const {
  for (const Utterance utterance : {Utterance::question, Utterance::answer}) {
    const bool answers = utterance == Utterance::answer;
    const char* name = answers ? "answer" : "question";
    const int embedded = embedded_[static_cast<int>(utterance)];
    const std::int32_t* begin = sample + (answers ? length_ : 0);
    const std::int32_t* end = std::find(begin, begin + length_, padding_token);
    if (begin == end) return fmt::format("has an empty {}", name);
    for (const std::int32_t* token = begin; token != end; ++token) {
      const auto beyond = [&](std::int32_t value, const char* table, int words) {
        return fmt::format("has the token {} in its {}, but {} has {} words, numbered from 0",
                           value, name, table, words);
      };
      if (answers && (*token < 0 || *token >= predicted_)) {
        return beyond(*token, "the output layer", predicted_);
      }
      // To predict a token of the answer, the decoder reads the one before it.
      const std::int32_t read = !answers ? *token : token == begin ? start_token : token[-1];
      if (read < 0 || read >= embedded) return beyond(read, "its embedding", embedded);
    }
  }
  return {};
}

Packing::Packing(const Graph& graph, int capacity)
    : length_(graph.input().width),
      limits_(graph),
      tables_(capacity * table_extent().count()),
      lengths_(capacity) {
  if (graph.input() != Extent{1, 2, length_}) {
    throw ShapeError("layers on sequences need an input of 1x2xN, not " + describe(graph.input()));
  }
  for (PackedSequences& sequences : sequences_) sequences.first_rows.reserve(length_ + 1);
}

template <class Number>
Packing::Tables<Number> Packing::tables_in(Number* all, int which) const {
  const std::int64_t most_rows = std::int64_t{samples_} * length_;
  Number* own = all + most_rows + which * (2 * most_rows + samples_);
  return {own, own + most_rows, own + 2 * most_rows, all};
}

void Packing::measure(const std::int32_t* tokens, int which) {
  for (int sample = 0; sample < samples_; ++sample) {
    const std::int32_t* begin = tokens + (2 * sample + which) * std::int64_t{length_};
    const std::int32_t* end = std::find(begin, begin + length_, padding_token);
    lengths_[sample] = static_cast<int>(end - begin);
  }
}

void Packing::pack_one(const std::int32_t* tokens, int which) {
  measure(tokens, which);
  const bool answers = which == static_cast<int>(Utterance::answer);
  const Tables<std::int32_t> tables = tables_in(tables_.data(), which);
  std::iota(tables.samples, tables.samples + samples_, 0);
  std::sort(tables.samples, tables.samples + samples_, [&](int left, int right) {
    return std::tie(lengths_[right], left) < std::tie(lengths_[left], right);
  });

  std::vector<int>& first_rows = sequences_[which].first_rows;
  first_rows.assign(1, 0);
  int row = 0;
  for (int step = 0; step < lengths_[tables.samples[0]]; ++step) {
    for (int slot = 0; slot < samples_ && lengths_[tables.samples[slot]] > step; ++slot, ++row) {
      const std::int32_t* token =
          tokens + (2 * tables.samples[slot] + which) * std::int64_t{length_} + step;
      if (answers) tables.targets[row] = *token;
      tables.tokens[row] = !answers ? *token : step == 0 ? start_token : token[-1];
    }
    first_rows.push_back(row);
  }
  std::iota(tables.rows_by_token, tables.rows_by_token + row, 0);
  std::sort(tables.rows_by_token, tables.rows_by_token + row, [&](int left, int right) {
    return std::tie(tables.tokens[left], left) < std::tie(tables.tokens[right], right);
  });
}

const std::int32_t* Packing::pack(const std::int32_t* tokens, const std::int64_t* indices,
                                  int samples) {
  for (int sample = 0; sample < samples; ++sample) {
    const std::string fault = limits_.fault_in(tokens + 2 * sample * std::int64_t{length_});
    if (!fault.empty()) {
      throw std::invalid_argument(fmt::format("sample {} {}", indices[sample], fault));
    }
  }
  samples_ = samples;
  for (const int which : {0, 1}) pack_one(tokens, which);
  return tables_.data();
}

void Packing::place(const std::int32_t* tables) {
  for (const int which : {0, 1}) {
    const Tables<const std::int32_t> placed = tables_in(tables, which);
    sequences_[which].tokens = placed.tokens;
    sequences_[which].rows_by_token = placed.rows_by_token;
    sequences_[which].samples = placed.samples;
    targets_ = placed.targets;
  }
}

}  // namespace roundel::nn
