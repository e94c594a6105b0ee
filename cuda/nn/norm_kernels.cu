// Batch norm. Its formulas are in nn/ops/batch_norm.hpp. These kernels stand in for cuDNN's, which
// cannot stop halfway for the sums of other ranks.
//
// They are bound by memory bandwidth. So each thread stays with one pack of channels, keeps its
// constants in registers, and has the loads of several rows in flight.
#include <algorithm>

#include "kernel_parts.cuh"

namespace roundel::nn::gpu {
namespace {

/// Divides the rows among groups of threads. A group has one thread for each pack of a row.
struct RowGroups {
  RowGroups(const NormOperands& norm, int pack_width, std::size_t groups)
      : packs(norm.channels / pack_width), threads(groups * packs), count(norm.rows * packs) {}

  ROUNDEL_HOST_DEVICE Index pack_of(std::size_t thread) const {
    return static_cast<Index>(thread) % packs;
  }
  template <class Fetch, class Use>
  ROUNDEL_HOST_DEVICE void for_each_row(std::size_t thread, Fetch fetch, Use use) const {
    for_each_strided<4>(thread, threads, count, fetch, use);
  }

  Index packs;
  std::size_t threads;
  std::size_t count;
};

template <class Pack>
struct Fetched {
  typename Pack::Stored input, gradient, other;
};

template <class Pack>
struct NormConstants {
  ROUNDEL_HOST_DEVICE NormConstants(const NormOperands& norm, Index pack)
      : mean(Pack::part_of(norm.mean, pack)),
        gain(Pack::part_of(norm.gain, pack)),
        shift(Pack::part_of(norm.parameters[norm_shift], pack)) {}

  ROUNDEL_HOST_DEVICE float normalised(float input, int lane) const {
    return normalised_value(input, mean[lane], gain[lane], shift[lane]);
  }

  typename Pack::Floats mean, gain, shift;
};

/// Passes a gradient back through the fused activation. `value` is its input, or a ReLU's output.
ROUNDEL_HOST_DEVICE inline float before_activation(const NormOperands& norm, float value,
                                                   float gradient) {
  if (norm.with_silu) return activations::Silu::backward(value, gradient);
  return norm.with_relu ? relu_gradient(value, gradient) : gradient;
}

/// Each channel has two sums. A group's row of partial sums holds all first sums, then all second.
template <class Pack>
struct PartialSums {
  ROUNDEL_HOST_DEVICE void write(float* rows, const RowGroups& groups, std::size_t thread) const {
    const std::size_t place = 2 * thread - groups.pack_of(thread);
    Pack::set_part(rows, place, first);
    Pack::set_part(rows, place + groups.packs, second);
  }

  typename Pack::Floats first{}, second{};
};

/// Sums the distances from the first row, which it leaves in `mean`, and their squares. Sums of the
/// values themselves would lose the variance in floats if the mean were large.
template <class Pack>
struct SumDistances {
  NormOperands norm;
  RowGroups groups;
  float* partial;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t thread) const {
    const auto origin = Pack::load(norm.input, groups.pack_of(thread));
    PartialSums<Pack> sums;
    groups.for_each_row(
        thread, [&](std::size_t at) { return Pack::fetch(norm.input, at); },
        [&](std::size_t, typename Pack::Stored stored) {
          const auto input = Pack::widen(stored);
          Pack::for_lanes([&](int lane) {
            const float distance = input[lane] - origin[lane];
            sums.first[lane] += distance;
            sums.second[lane] += distance * distance;
          });
        });
    sums.write(partial, groups, thread);
    if (thread < groups.packs) Pack::set_part(norm.mean, thread, origin);
    if (thread == 0) norm.sums[2 * norm.channels] = static_cast<double>(norm.rows);
  }
};

template <class Pack>
struct SumGradients {
  NormOperands norm;
  RowGroups groups;
  float* partial;
  void* sum_gradient;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t thread) const {
    const NormConstants<Pack> constants(norm, groups.pack_of(thread));
    PartialSums<Pack> sums;
    groups.for_each_row(
        thread,
        [&](std::size_t at) {
          Fetched<Pack> fetched{
              Pack::fetch(norm.input, at), Pack::fetch(norm.output_gradient, at), {}};
          if (norm.residual && norm.with_relu) fetched.other = Pack::fetch(norm.output, at);
          return fetched;
        },
        [&](std::size_t at, const Fetched<Pack>& fetched) {
          const auto input = Pack::widen(fetched.input);
          const auto output = Pack::widen(fetched.other);
          auto gradient = Pack::widen(fetched.gradient);
          Pack::for_lanes([&](int lane) {
            gradient[lane] = before_activation(
                norm, norm.residual ? output[lane] : constants.normalised(input[lane], lane),
                gradient[lane]);
            sums.first[lane] += gradient[lane];
            sums.second[lane] += gradient[lane] * (input[lane] - constants.mean[lane]);
          });
          if (norm.residual) Pack::store(sum_gradient, at, gradient);
        });
    sums.write(partial, groups, thread);
    if (thread == 0) norm.sums[2 * norm.channels] = static_cast<double>(norm.rows);
  }
};

/// Adds a channel's partial sums, if there are any, and may then compute its constants.
struct FinishChannel {
  NormOperands norm;
  Direction direction;
  bool prepares;
  const float* partial;
  std::size_t partial_rows;

  struct Pair {
    float first, second;
  };

  ROUNDEL_HOST_DEVICE void add_partial_sums(int channel) const {
    const std::size_t stride = 2 * norm.channels;
    Terms sums{0, 0};
    for_each_strided<16>(
        channel, stride, partial_rows * stride,
        [&](std::size_t at) {
          return Pair{partial[at], partial[at + norm.channels]};
        },
        [&](std::size_t, Pair pair) {
          sums = {sums.first + pair.first, sums.second + pair.second};
        });
    if (direction == Direction::forward) {
      const double origin = norm.mean[channel];
      const double origins = origin * static_cast<double>(norm.rows);
      sums = {sums.first + origins, sums.second + origin * (2 * sums.first + origins)};
    }
    norm.sums[channel] = sums.first;
    norm.sums[norm.channels + channel] = sums.second;
    if (direction == Direction::backward) norm.write_gradients(channel);
  }

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    const auto channel = static_cast<int>(index);
    if (partial != nullptr) add_partial_sums(channel);
    if (prepares && direction == Direction::forward) norm.prepare_forward(channel);
    if (prepares && direction == Direction::backward) norm.prepare_backward(channel);
  }
};

template <class Pack>
struct BatchNormForward {
  NormOperands norm;
  RowGroups groups;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t thread) const {
    const NormConstants<Pack> constants(norm, groups.pack_of(thread));
    groups.for_each_row(
        thread,
        [&](std::size_t at) {
          Fetched<Pack> fetched{Pack::fetch(norm.input, at), {}, {}};
          if (norm.residual) fetched.other = Pack::fetch(norm.addend, at);
          return fetched;
        },
        [&](std::size_t at, const Fetched<Pack>& fetched) {
          const auto input = Pack::widen(fetched.input);
          const auto addend = Pack::widen(fetched.other);
          Pack::store(norm.output, at, Pack::each([&](int lane) {
                        const float sum = constants.normalised(input[lane], lane) + addend[lane];
                        if (norm.with_silu) return activations::Silu::forward(sum);
                        return norm.with_relu ? relu(sum) : sum;
                      }));
        });
  }
};

template <class Pack>
struct BatchNormBackward {
  NormOperands norm;
  RowGroups groups;
  const void* gradients;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t thread) const {
    const Index pack = groups.pack_of(thread);
    const NormConstants<Pack> constants(norm, pack);
    const auto mean_gradient = Pack::part_of(norm.mean_gradient, pack);
    const auto slope = Pack::part_of(norm.slope, pack);
    groups.for_each_row(
        thread,
        [&](std::size_t at) {
          return Fetched<Pack>{Pack::fetch(norm.input, at), Pack::fetch(gradients, at), {}};
        },
        [&](std::size_t at, const Fetched<Pack>& fetched) {
          const auto input = Pack::widen(fetched.input);
          auto gradient = Pack::widen(fetched.gradient);
          Pack::for_lanes([&](int lane) {
            float passed = gradient[lane];
            if (!norm.residual) {
              passed = before_activation(norm, constants.normalised(input[lane], lane), passed);
            }
            gradient[lane] =
                norm_input_gradient(passed, input[lane] - constants.mean[lane],
                                    constants.gain[lane], mean_gradient[lane], slope[lane]);
          });
          Pack::store(norm.input_gradient, at, gradient);
        });
  }
};

/// This many threads saturate a large GPU's memory. More would only write more partial sums.
constexpr std::size_t max_summing_threads = 1 << 16;
constexpr std::size_t min_rows_per_thread = 16;
/// The last stage has one thread a channel, which adds at most this many partial sums.
constexpr std::size_t max_final_rows = 64;
constexpr std::size_t applied_rows_per_thread = 8;

}  // namespace

void sum_norm_terms(const NormPass& pass, bool prepares, Scratch& terms, Scratch& partial_sums) {
  const NormOperands& norm = pass.norm;
  const cudaStream_t stream = pass.queue.stream;
  MatrixShape matrix = matrix_shape(norm.rows, 2 * norm.channels);
  float* partial = nullptr;
  with_packs(pass.queue.type, norm.channels, [&](auto pack) {
    using Pack = decltype(pack);
    matrix.rows = std::min(divide_up(matrix.rows, min_rows_per_thread),
                           divide_up(max_summing_threads, norm.channels / pack.width));
    partial = terms.take<float>(matrix.count());
    const RowGroups groups(norm, pack.width, matrix.rows);
    const char* name = "the batch norm sum kernel";
    if (pass.direction == Direction::forward) {
      run(stream, name, groups.threads, SumDistances<Pack>{norm, groups, partial});
    } else {
      run(stream, name, groups.threads,
          SumGradients<Pack>{norm, groups, partial, pass.sum_gradient});
    }
  });
  if (const std::size_t rows =
          std::min(divide_up(matrix.rows, min_rows_per_thread), max_final_rows);
      rows > 1) {
    auto* folded = partial_sums.take<float>(rows * matrix.columns);
    fold_rows(stream, matrix, partial, rows, folded);
    partial = folded;
    matrix.rows = rows;
  }
  run(stream, "the batch norm channel kernel", norm.channels,
      FinishChannel{norm, pass.direction, prepares, partial, matrix.rows});
}

void prepare_norm(const NormPass& pass) {
  run(pass.queue.stream, "the batch norm channel kernel", pass.norm.channels,
      FinishChannel{pass.norm, pass.direction, true, nullptr, 0});
}

void apply_norm(const NormPass& pass) {
  const NormOperands& norm = pass.norm;
  with_packs(pass.queue.type, norm.channels, [&](auto pack) {
    using Pack = decltype(pack);
    const RowGroups groups(norm, pack.width, divide_up(norm.rows, applied_rows_per_thread));
    if (pass.direction == Direction::forward) {
      run(pass.queue.stream, "the batch norm kernel", groups.threads,
          BatchNormForward<Pack>{norm, groups});
    } else {
      const void* gradients = norm.output_gradient;
      run(pass.queue.stream, "the batch norm gradient kernel", groups.threads,
          BatchNormBackward<Pack>{norm, groups, norm.residual ? pass.sum_gradient : gradients});
    }
  });
}

}  // namespace roundel::nn::gpu
