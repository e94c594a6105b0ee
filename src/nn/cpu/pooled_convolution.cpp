// A convolution, a ReLU and a 2x2 max-pool as one operator.
//
// Forward, oneDNN convolves a few samples at a time and they are pooled while still in the cache,
// so the full-size activations never exist. Backward, at most one in four of the convolution's
// outputs has a gradient, and only those that passed the ReLU. oneDNN would multiply all the
// zeros, so both gradients are summed here over lists of the others:
//
//   weight gradient of a channel = sum over its winners of gradient x the input patch there
//   input gradient of a patch    = sum over the channels that won there of gradient x their filter
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <vector>

#include "nn/cpu/operators.hpp"
#include "nn/maths/elements.hpp"

namespace roundel::nn::cpu {
namespace {

constexpr int pooled_values = 4;
/// What the forward pass saves for an output that the ReLU made zero. For any other it saves
/// which of the four values won, in row order.
constexpr std::int32_t no_winner = pooled_values;

constexpr std::int64_t level1_floats = 8 << 10;
constexpr std::int64_t level2_floats = 64 << 10;

struct Term {
  std::int32_t offset;
  float factor;
};

/// A patch or filter is `kernel` runs of floats. These are the places of up to eight of the
/// vectors that cover it, which is as many as stay in registers.
struct VectorGroup {
  static constexpr int max_size = 8;
  int size = 0;
  std::array<std::int32_t, max_size> in_image{};
  std::array<std::int32_t, max_size> in_filter{};
};

/// target[to[i]] += the sum over the terms of factor x source[offset + from[i]], by vectors.
template <int Lanes, int Size = VectorGroup::max_size>
void add_terms(int size, float* target, const std::int32_t* to, const float* source,
               const std::int32_t* from, const Term* terms, std::int64_t count) {
  if constexpr (Size > 1) {
    if (size < Size)
      return add_terms<Lanes, Size - 1>(size, target, to, source, from, terms, count);
  }
  using Vector [[gnu::vector_size(Lanes * sizeof(float))]] = float;
  Vector sums[Size] = {};
  Vector values;
  for (const Term* term = terms; term != terms + count; ++term) {
    const float* start = source + term->offset;
#pragma GCC unroll 8
    for (int index = 0; index < Size; ++index) {
      std::memcpy(&values, start + from[index], sizeof values);
      sums[index] += term->factor * values;
    }
  }
#pragma GCC unroll 8
  for (int index = 0; index < Size; ++index) {
    std::memcpy(&values, target + to[index], sizeof values);
    values += sums[index];
    std::memcpy(target + to[index], &values, sizeof values);
  }
}

/// Pools `Lanes` channels of one window, whose values lie `right` and `down` of the first.
template <int Lanes>
void pool_channels(const float* values, std::int64_t right, std::int64_t down, float* output,
                   std::int32_t* winners) {
#pragma omp simd
  for (int lane = 0; lane < Lanes; ++lane) {
    float best = values[lane];
    std::int32_t winner = 0;
    const auto consider = [&](float value, std::int32_t position) {
      const bool better = replaces_maximum(value, best);
      best = better ? value : best;
      winner = better ? position : winner;
    };
    consider(values[lane + right], 1);
    consider(values[lane + down], 2);
    consider(values[lane + down + right], 3);
    output[lane] = relu(best);
    winners[lane] = best > 0.0F ? winner : no_winner;
  }
}

class PooledConvolution final : public Operator {
 public:
  PooledConvolution(const PlanRequest& request, Workspace& workspace)
      : workspace_(workspace),
        input_(request.node().input),
        convolved_(request.node().output),
        output_(request.nodes.back().output),
        channels_(output_.channels),
        kernel_(request.node().attributes<Convolution>().kernel.width),
        image_row_(input_.width * input_.channels),
        narrow_(kernel_ * input_.channels <= 4) {
    const int lanes = narrow_ ? 4 : vector_lanes();
    filter_row_ = static_cast<int>(align_up(kernel_ * input_.channels, lanes));
    filter_size_ = kernel_ * filter_row_;
    group_vectors(lanes);
    for (int row = 0; row < output_.height; ++row) {
      for (int column = 0; column < output_.width; ++column) {
        windows_.push_back(2 * (row * image_row_ + column * input_.channels));
      }
    }
    shifts_ = {0, input_.channels, image_row_, image_row_ + input_.channels, 0};

    const int threads = omp_get_max_threads();
    const auto fitting = [](std::int64_t room, const SampleShape& shape) {
      const auto samples = static_cast<unsigned>(std::max<std::int64_t>(room / shape.count(), 1));
      return static_cast<int>(std::bit_floor(samples));
    };
    forward_tile_ = std::min(request.capacity, threads * fitting(level2_floats, convolved_));
    backward_tile_ = fitting(level1_floats, input_);
    padded_image_ = static_cast<std::int64_t>(align_up(input_.count() + lanes, 16));
    terms_per_thread_ = std::max(backward_tile_ * output_.area(), pooled_values * output_.count()) +
                        pooled_values * output_.area() + channels_ + 1;

    convolution_ = plan_forward_convolution(request.node(), forward_tile_, workspace);
    workspace.weights.reserve(sizeof(float) * channels_ * filter_size_);
    workspace.activations.reserve(
        sizeof(float) * std::max(forward_tile_ * convolved_.count(), threads * padded_image_));
    workspace.lists.reserve(sizeof(Term) * threads * terms_per_thread_);
  }

  void forward(const Operands& operands) override {
    auto* convolved = workspace_.activations.as<float>();
    for (std::int64_t first = 0; first < operands.samples; first += forward_tile_) {
      const int samples = std::min(forward_tile_, static_cast<int>(operands.samples - first));
      convolution_->run(samples, floats(operands.input()) + first * input_.count(),
                        operands.parameters[0].address(), operands.parameters[1].address(),
                        convolved, first > 0);
      parallel_for(samples, convolved_.count(), [&](auto part) {
        for (std::int64_t sample = part.begin; sample < part.end; ++sample) {
          const std::int64_t offset = (first + sample) * output_.count();
          pool<part.lanes>(convolved + sample * convolved_.count(),
                           floats(operands.output()) + offset, winners(operands) + offset);
        }
      });
    }
  }

  void backward(const Operands& operands) override {
    if (!operands.parameter_gradients[1].empty()) bias_gradient(operands);
    if (!operands.parameter_gradients[0].empty()) {
      parallel_for(channels_, operands.samples * output_.area() * filter_size_, [&](auto part) {
        if (narrow_) return weight_gradient(operands, Part<4>{part.begin, part.end, part.thread});
        weight_gradient(operands, part);
      });
    }
    if (operands.input_gradient().empty()) return;
    pack_filters(operands.parameters[0].address());
    parallel_for(operands.samples, output_.count() * filter_size_, [&](auto part) {
      if (narrow_) return input_gradient(operands, Part<4>{part.begin, part.end, part.thread});
      input_gradient(operands, part);
    });
  }

 private:
  static std::int32_t* winners(const Operands& operands) {
    return reinterpret_cast<std::int32_t*>(operands.saved.address());
  }

  void group_vectors(int lanes) {
    const int vectors = filter_size_ / lanes;
    groups_.resize((vectors + VectorGroup::max_size - 1) / VectorGroup::max_size);
    for (int vector = 0; vector < vectors; ++vector) {
      VectorGroup& group = groups_[vector * groups_.size() / vectors];
      const int offset = vector * lanes;
      group.in_filter[group.size] = offset;
      group.in_image[group.size++] = offset / filter_row_ * image_row_ + offset % filter_row_;
    }
  }

  /// Calls `visit(plain, packed)` with each weight's place in the stored filter and in our padded
  /// one.
  template <class Visit>
  void for_each_weight(const Visit& visit) const {
    const int run = kernel_ * input_.channels;
    for (int row = 0; row < kernel_; ++row) {
      for (int index = 0; index < run; ++index) visit(row * run + index, row * filter_row_ + index);
    }
  }

  std::int64_t plain_filter_size() const { return input_.channels * kernel_ * kernel_; }

  /// The zeros that pad each run make it harmless to add a whole filter to an image.
  void pack_filters(const float* weights) const {
    parallel_for(channels_, filter_size_, [&](auto part) {
      for (std::int64_t channel = part.begin; channel < part.end; ++channel) {
        float* filter = workspace_.weights.as<float>() + channel * filter_size_;
        const float* source = weights + channel * plain_filter_size();
        std::fill_n(filter, filter_size_, 0.0F);
        for_each_weight([&](int plain, int packed) { filter[packed] = source[plain]; });
      }
    });
  }

  template <int Lanes>
  void pool(const float* convolved, float* output, std::int32_t* winners) const {
    const int channels = channels_;
    if constexpr (Lanes > 1) {
      if (channels < Lanes) return pool<1>(convolved, output, winners);
    }
    const std::int64_t down = std::int64_t{convolved_.width} * channels;
    for (int row = 0; row < output_.height; ++row) {
      const float* window = convolved + 2 * row * down;
      for (int columns = output_.width; columns > 0; --columns) {
        for (int channel = 0; channel < channels; channel += Lanes) {
          const int start = std::min(channel, channels - Lanes);  // The last vector overlaps.
          pool_channels<Lanes>(window + start, channels, down, output + start, winners + start);
        }
        window += 2 * channels;
        output += channels;
        winners += channels;
      }
    }
  }

  /// Sums over the samples first, which makes long vectors however few the channels.
  void bias_gradient(const Operands& operands) const {
    auto* sums = workspace_.activations.as<float>();
    const std::int64_t size = output_.count();
    parallel_for(size, operands.samples, [&](auto part) {
      std::fill(sums + part.begin, sums + part.end, 0.0F);
      for (std::int64_t sample = 0; sample < operands.samples; ++sample) {
        const float* output = floats(operands.output()) + sample * size;
        const float* gradient = floats(operands.output_gradient()) + sample * size;
#pragma omp simd
        for (std::int64_t index = part.begin; index < part.end; ++index) {
          sums[index] += relu_gradient(output[index], gradient[index]);
        }
      }
    });
    float* bias = operands.parameter_gradients[1].address();
    std::fill_n(bias, channels_, 0.0F);
    for (std::int64_t start = 0; start < size; start += channels_) {
      for (int channel = 0; channel < channels_; ++channel) bias[channel] += sums[start + channel];
    }
  }

  /// Does a range of channels, a few samples at a time so that their inputs stay in the cache.
  template <int Lanes>
  void weight_gradient(const Operands& operands, Part<Lanes> part) const {
    auto* filters = workspace_.weights.as<float>();
    Term* terms = workspace_.lists.as<Term>() + part.thread * terms_per_thread_;
    std::fill(filters + part.begin * filter_size_, filters + part.end * filter_size_, 0.0F);
    for (std::int64_t first = 0; first < operands.samples; first += backward_tile_) {
      const int samples = std::min(backward_tile_, static_cast<int>(operands.samples - first));
      const float* images = floats(operands.input()) + first * input_.count();
      for (std::int64_t channel = part.begin; channel < part.end; ++channel) {
        const std::int64_t start = first * output_.count() + channel;
        const std::int64_t count = list_winners(samples, winners(operands) + start,
                                                floats(operands.output_gradient()) + start, terms);
        if (count == 0) continue;
        for (const VectorGroup& group : groups_) {
          add_terms<Lanes>(group.size, filters + channel * filter_size_, group.in_filter.data(),
                           images, group.in_image.data(), terms, count);
        }
      }
    }
    for (std::int64_t channel = part.begin; channel < part.end; ++channel) {
      const float* filter = filters + channel * filter_size_;
      float* target = operands.parameter_gradients[0].address() + channel * plain_filter_size();
      for_each_weight([&](int plain, int packed) { target[plain] = filter[packed]; });
    }
  }

  /// Lists one channel's winners, by where their patches start. Branching on each would be slower
  /// than writing all and keeping some.
  std::int64_t list_winners(int samples, const std::int32_t* winner, const float* gradient,
                            Term* terms) const {
    const std::int64_t channels = channels_;
    const auto image_size = static_cast<std::int32_t>(input_.count());
    std::int64_t count = 0;
    for (std::int32_t sample = 0; sample < samples; ++sample) {
      for (const std::int32_t window : windows_) {
        const std::int32_t position = *winner;
        terms[count] = {sample * image_size + window + shifts_[position], *gradient};
        count += position != no_winner ? 1 : 0;
        winner += channels;
        gradient += channels;
      }
    }
    return count;
  }

  /// Does a range of samples. Each is summed in a padded image of the thread's own, since the last
  /// vector of a patch may reach past the end.
  template <int Lanes>
  void input_gradient(const Operands& operands, Part<Lanes> part) const {
    const auto* filters = workspace_.weights.as<float>();
    float* image = workspace_.activations.as<float>() + part.thread * padded_image_;
    Term* lists = workspace_.lists.as<Term>() + part.thread * terms_per_thread_;
    for (std::int64_t sample = part.begin; sample < part.end; ++sample) {
      const std::int64_t start = sample * output_.count();
      list_channels(winners(operands) + start, floats(operands.output_gradient()) + start, lists);
      std::fill_n(image, padded_image_, 0.0F);
      for (const VectorGroup& group : groups_) {
        // Neighbouring patches overlap, and a load from a store still in flight stalls.
        for (int position = 0; position < pooled_values; ++position) {
          for (std::size_t window = 0; window < windows_.size(); ++window) {
            const Term* list = lists + (window * pooled_values + position) * (channels_ + 1);
            if (list->offset == 0) continue;
            add_terms<Lanes>(group.size, image + windows_[window] + shifts_[position],
                             group.in_image.data(), filters, group.in_filter.data(), list + 1,
                             list->offset);
          }
        }
      }
      std::copy_n(image, input_.count(),
                  floats(operands.input_gradient()) + sample * input_.count());
    }
  }

  /// Lists, for each position of each window of a sample, the filters of the channels that won
  /// there. A list has room for every channel, after a first entry whose offset is its length.
  void list_channels(const std::int32_t* winner, const float* gradient, Term* lists) const {
    const int channels = channels_;
    const int filter_size = filter_size_;
    const int room = channels + 1;
    for (std::size_t windows = windows_.size(); windows > 0; --windows) {
      // Channels without a winner go to a fifth list, which the next window overwrites.
      std::array<std::int32_t, pooled_values + 1> lengths{};
      for (int channel = 0; channel < channels; ++channel) {
        const std::int32_t position = *winner++;
        lists[position * room + ++lengths[position]] = {channel * filter_size, *gradient++};
      }
      for (int position = 0; position < pooled_values; ++position) {
        lists[position * room].offset = lengths[position];
      }
      lists += pooled_values * room;
    }
  }

  Workspace& workspace_;
  SampleShape input_;
  SampleShape convolved_;
  SampleShape output_;
  int channels_;
  int kernel_;
  int image_row_;
  bool narrow_;  ///< A patch's row fits the smallest vector.
  int filter_row_;
  int filter_size_;
  int forward_tile_;
  int backward_tile_;
  std::int64_t padded_image_;
  std::int64_t terms_per_thread_;
  std::vector<VectorGroup> groups_;
  std::vector<std::int32_t> windows_;  ///< Where each window's first patch starts in an image.
  std::array<std::int32_t, pooled_values + 1> shifts_;  ///< From there to a winner's patch.
  std::unique_ptr<ForwardConvolution> convolution_;
};

}  // namespace

bool suits_pooled_convolution(const PlanRequest& request) {
  const auto& layer = request.node().attributes<Convolution>();
  const auto& pool = request.nodes.back().attributes<MaxPool>();
  return layer.groups == 1 && layer.bias && layer.kernel.height == layer.kernel.width &&
         layer.stride == 1 && layer.padding.height == 0 && layer.padding.width == 0 &&
         pool.window == 2 && pool.stride == 2 && pool.padding == 0 &&
         request.node().input.count() < std::numeric_limits<std::int32_t>::max();
}

Plan plan_pooled_convolution(Workspace& workspace, const PlanRequest& request) {
  return skip_frozen_weight(
      request, {.implementation = std::make_unique<PooledConvolution>(request, workspace),
                .saves_input = true,
                .saves_output = true,
                .saved_bytes =
                    sizeof(std::int32_t) * request.capacity * request.nodes.back().output.count()});
}

}  // namespace roundel::nn::cpu
