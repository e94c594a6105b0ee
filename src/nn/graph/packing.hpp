// Lays a batch of questions and answers out so that no padding is ever computed on.
//
// A sample is two rows of token numbers, the question and the answer, each filled up with
// `padding_token`. Packing gives each sequence a slot, longest first, and each token a row, time
// step by time step. The sequences that are still going at a step then have neighbouring rows.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "roundel/train/graph.hpp"

namespace roundel::nn {

struct PackedSequences {
  std::vector<int> first_rows;  ///< Of each time step, and then the number of rows.

  // These are in the back end's memory.
  const std::int32_t* tokens = nullptr;  ///< What each row reads. An answer reads the token before.
  const std::int32_t* rows_by_token = nullptr;
  const std::int32_t* samples = nullptr;  ///< Of each slot.

  int steps() const { return static_cast<int>(first_rows.size()) - 1; }
  int rows() const { return first_rows.back(); }
  int rows_at(int step) const {
    return step < steps() ? first_rows[step + 1] - first_rows[step] : 0;
  }
};

/// The sizes of the tables that a graph indexes with a sample's tokens.
class TokenLimits {
 public:
  explicit TokenLimits(const Graph& graph);

  /// Says why the graph cannot read a sample, in words that follow "sample 7". Empty if it can.
  std::string fault_in(const std::int32_t* sample) const;

 private:
  int length_;
  std::array<int, 2> embedded_;  ///< The words of the smallest embedding of each utterance.
  int predicted_;                ///< The words of the output layer.
};

class Packing {
 public:
  /// Throws ShapeError unless the graph's input is a question and an answer.
  Packing(const Graph& graph, int capacity);

  /// The numbers of one sample's part of the tables.
  Extent table_extent() const { return {5 * length_ + 2}; }
  /// Returns the tables to feed to the back end. Throws std::invalid_argument for an empty
  /// sequence or an unknown token, and names its sample by the entry of `indices`.
  const std::int32_t* pack(const std::int32_t* tokens, const std::int64_t* indices, int samples);
  /// Says where the back end has the tables.
  void place(const std::int32_t* tables);

  const PackedSequences& operator[](Utterance which) const {
    return sequences_[static_cast<int>(which)];
  }
  /// The token that each row of the answers should predict.
  const std::int32_t* targets() const { return targets_; }

 private:
  template <class Number>
  struct Tables {
    Number *tokens, *rows_by_token, *samples, *targets;
  };

  template <class Number>
  Tables<Number> tables_in(Number* all, int which) const;
  void measure(const std::int32_t* tokens, int which);
  void pack_one(const std::int32_t* tokens, int which);

  int length_;
  TokenLimits limits_;
  int samples_ = 0;
  std::vector<std::int32_t> tables_;
  std::vector<int> lengths_;
  std::array<PackedSequences, 2> sequences_;
  const std::int32_t* targets_ = nullptr;
};

}  // namespace roundel::nn
