// What TransformerKernels::run() does to one row of a matrix, for host and device.
//
// A row belongs to a team: one thread with its vector lanes on the host, or a block on a GPU.
// `team.each(count, step)` calls `step(index)` for each index, and `team.sum` and `team.max` also
// reduce what it returns. An index goes to the same thread in every loop, so a step may read what
// an earlier loop wrote at that index. An untyped address holds activations, of type `Element`.
#pragma once

#include <cmath>
#include <cstdint>
#include <variant>

#include "nn/maths/activation_list.hpp"
#include "nn/maths/dense_losses.hpp"
#include "nn/maths/elements.hpp"
#include "nn/maths/exponential.hpp"

namespace roundel::nn {

/// One row of activations, read and written as floats.
template <class Element>
class RowOf {
 public:
  ROUNDEL_HOST_DEVICE RowOf(const void* matrix, std::int64_t offset)
      : values_(static_cast<Element*>(const_cast<void*>(matrix)) + offset) {}

  ROUNDEL_HOST_DEVICE float operator[](int index) const {
    return static_cast<float>(values_[index]);
  }
  ROUNDEL_HOST_DEVICE void set(int index, float value) const {
    values_[index] = static_cast<Element>(value);
  }

 private:
  Element* values_;
};

/// Turns rows of floats into activations. With `indices` it is an embedding's lookup, and with a
/// `from_stride` of 0 it repeats a bias.
struct LoadRows {
  int width;
  const float* from;
  std::int64_t from_stride;
  void* to;
  std::int64_t to_stride = width;
  const std::int32_t* indices = nullptr;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    const float* source = from + (indices != nullptr ? indices[row] : row) * from_stride;
    const RowOf<Element> target(to, row * to_stride);
    team.each(width, [&](int index) { target.set(index, source[index]); });
  }
};

/// Gathers the rows that `indices` name, or scatters them back.
struct SelectRows {
  int width;
  const std::int32_t* indices;
  const void* from;
  void* to;
  bool scatters = false;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    const RowOf<Element> source(from, (scatters ? row : indices[row]) * width);
    const RowOf<Element> target(to, (scatters ? indices[row] : row) * width);
    team.each(width, [&](int index) { target.set(index, source[index]); });
  }
};

/// Copies each square patch of a batch of images to a row of `patches`, or scatters it back.
struct PatchRows {
  int width;  ///< The elements of a patch.
  int side;
  int patches_across;
  void* images;
  void* patches;
  bool scatters = false;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    const int length = width / side;
    const std::int64_t across = row % patches_across;
    for (int line = 0; line < side; ++line) {
      const RowOf<Element> pixels(
          images, (row - across) * width + (line * patches_across + across) * length);
      const RowOf<Element> patch(patches, row * width + std::int64_t{line} * length);
      const RowOf<Element> source = scatters ? patch : pixels;
      const RowOf<Element> target = scatters ? pixels : patch;
      team.each(length, [&](int index) { target.set(index, source[index]); });
    }
  }
};

/// Adds to row k of the target the source's rows whose key is k. The first of them does the whole
/// sum, so no atomics are needed.
struct SumRowsByKey {
  int width;
  std::int64_t rows;
  const std::int32_t* keys;
  const std::int32_t* rows_by_key;
  const void* source;
  float* target;
  int skipped_key;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t place, Team team) const {
    const std::int64_t key = keys[rows_by_key[place]];
    if (key == skipped_key || (place > 0 && keys[rows_by_key[place - 1]] == key)) return;
    float* sums = target + key * width;
    for (; place < rows && keys[rows_by_key[place]] == key; ++place) {
      const RowOf<Element> terms(source, std::int64_t{rows_by_key[place]} * width);
      team.each(width, [&](int index) { sums[index] += terms[index]; });
    }
  }
};

/// Layer norm, or RMS norm if it is not `centred`.
struct NormRows {
  struct Moments {
    float mean;
    float inverse_deviation;
  };

  int width;
  float epsilon;
  bool centred;
  const float* weight;
  const float* bias;  ///< Null unless it is centred.
  const void* input;
  void* output;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE Moments moments(const RowOf<Element>& values, Team team) const {
    const auto count = static_cast<float>(width);
    const float mean = centred ? team.sum(width, [&](int at) { return values[at]; }) / count : 0;
    const float squares =
        team.sum(width, [&](int at) { return (values[at] - mean) * (values[at] - mean); });
    return {mean, 1.0F / sqrtf(squares / count + epsilon)};
  }

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    const RowOf<Element> values(input, row * width);
    const RowOf<Element> result(output, row * width);
    const Moments own = moments(values, team);
    const auto scaled = [&](int at) {
      return (values[at] - own.mean) * own.inverse_deviation * weight[at];
    };
    if (!centred) return team.each(width, [&](int at) { result.set(at, scaled(at)); });
    team.each(width, [&](int at) { result.set(at, scaled(at) + bias[at]); });
  }
};

struct NormRowsBackward : NormRows {
  const void* output_gradient;
  void* input_gradient;  ///< May be null.
  float* weight_terms;   ///< The sum of these rows is the weight's gradient. May be null.

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    const RowOf<Element> values(input, row * width);
    const RowOf<Element> gradient(output_gradient, row * width);
    const Moments own = moments(values, team);
    const auto normal = [&](int at) { return (values[at] - own.mean) * own.inverse_deviation; };
    if (weight_terms != nullptr) {
      float* terms = weight_terms + row * width;
      team.each(width, [&](int at) { terms[at] = gradient[at] * normal(at); });
    }
    if (input_gradient == nullptr) return;
    const auto count = static_cast<float>(width);
    const auto weighted = [&](int at) { return gradient[at] * weight[at]; };
    const float shift = centred ? team.sum(width, weighted) / count : 0;
    const float slope = team.sum(width, [&](int at) { return weighted(at) * normal(at); }) / count;
    const RowOf<Element> result(input_gradient, row * width);
    team.each(width, [&](int at) {
      result.set(at, (weighted(at) - shift - normal(at) * slope) * own.inverse_deviation);
    });
  }
};

/// silu(gate) x up. With an `output_gradient` it writes the two gradients instead of `output`.
struct SwiGluRows {
  int width;
  const void* gates;
  const void* ups;
  void* output;
  const void* output_gradient = nullptr;
  void* gate_gradient = nullptr;  ///< Either may be null.
  void* up_gradient = nullptr;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    using activations::Silu;
    using Row = RowOf<Element>;
    const std::int64_t start = row * width;
    const Row gate(gates, start);
    const Row up(ups, start);
    const auto write_gated = [&](const Row& result, const Row& values) {
      team.each(width, [&](int at) { result.set(at, Silu::forward(gate[at]) * values[at]); });
    };
    if (output_gradient == nullptr) return write_gated(Row(output, start), up);
    const Row gradient(output_gradient, start);
    if (gate_gradient == nullptr) return write_gated(Row(up_gradient, start), gradient);
    const Row to_gate(gate_gradient, start);
    // The output's gradient may be overwritten, so it takes a result that is not wanted.
    const Row to_up(up_gradient != nullptr ? up_gradient : output_gradient, start);
    team.each(width, [&](int at) {
      const float value = gate[at];
      const float given = gradient[at];
      const float for_gate = Silu::backward(value, given * up[at]);
      to_up.set(at, Silu::forward(value) * given);
      to_gate.set(at, for_gate);
    });
  }
};

/// Rotary positions. Element i of a head is paired with element i + head_size / 2.
struct RotateRows {
  int width;
  int head_size;
  const float* table;  ///< For each position, the cosines of the pairs and then their sines.
  const std::int32_t* positions;
  float direction;  ///< -1 turns back, which is the backward pass.
  const void* from;
  void* to;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    const int half = head_size / 2;
    const float* angles = table + std::int64_t{positions[row]} * head_size;
    for (int head = 0; head < width; head += head_size) {
      const RowOf<Element> source(from, row * width + head);
      const RowOf<Element> target(to, row * width + head);
      team.each(half, [&](int at) {
        const float first = source[at];
        const float second = source[half + at];
        const float sine = direction * angles[half + at];
        target.set(at, first * angles[at] - second * sine);
        target.set(half + at, second * angles[at] + first * sine);
      });
    }
  }
};

/// The softmax of a block of queries, head after head. The last query sees all `width` keys. If it
/// is `causal`, each one before it sees one fewer. A typed result may be the memory of its floats.
struct AttentionSoftmax {
  int width;
  int queries;
  bool causal;
  std::int64_t stride;
  float* scores;  ///< They are overwritten.
  void* probabilities;
  float dropout;
  std::uint64_t random_key;
  int layer;
  const std::int64_t* query_keys;  ///< For dropout: one a query if causal, and else the sample's.
  int first_query;                 ///< The block's place in its sample.
  // The backward pass also turns the probabilities' gradient into that of the scores.
  float* probability_gradient = nullptr;
  void* score_gradient = nullptr;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    const auto query = static_cast<int>(row % queries);
    const int visible = causal ? width - (queries - 1 - query) : width;
    const auto write = [&](void* matrix, auto value_at) {
      const RowOf<Element> result(matrix, row * stride);
      team.each(visible, [&](int at) { result.set(at, value_at(at)); });
      team.each(width - visible, [&](int at) { result.set(visible + at, 0); });
    };
    const auto drop = [&](float* values) {
      if (dropout == 0) return;
      std::uint64_t key = dropout_key(random_key, layer, query_keys[causal ? query : 0]);
      if (!causal) key = random_bits(key, static_cast<std::uint64_t>(first_query) + query);
      key = random_bits(key, static_cast<std::uint64_t>(row / queries));
      team.each(visible, [&](int at) { values[at] *= dropout_factor(key, at, dropout); });
    };

    float* own = scores + row * stride;
    const float largest = team.max(visible, [&](int at) { return own[at]; });
    const float share =
        1.0F / team.sum(visible, [&](int at) { return own[at] = exponential(own[at] - largest); });
    if (probability_gradient != nullptr) {
      float* gradient = probability_gradient + row * stride;
      drop(gradient);
      const float mean = share * team.sum(visible, [&](int at) { return own[at] * gradient[at]; });
      write(score_gradient, [&](int at) { return own[at] * share * (gradient[at] - mean); });
    }
    drop(own);
    write(probabilities, [&](int at) { return own[at] * share; });
  }
};

/// Each has a `width`, from which a back end chooses the size of a team.
using TransformerTask =
    std::variant<DenseLossRows, LoadRows, SelectRows, PatchRows, SumRowsByKey, NormRows,
                 NormRowsBackward, SwiGluRows, RotateRows, AttentionSoftmax>;

}  // namespace roundel::nn
