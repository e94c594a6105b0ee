// The depthwise convolution, with vectors across the channels.
//
// Each thread streams through lines of the image, and keeps the few that a window spans as floats
// between borders of zeros. So the inner loops see neither the activations' type nor an edge. Every
// pass is then a sum over a list of taps, each of which pairs a kept line with a row of weights.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "nn/cpu/operators.hpp"

namespace roundel::nn::cpu {
namespace {

/// The pixels that stay in registers. Seven divides every width that an image of 224 shrinks to.
constexpr int tile_pixels = 7;
constexpr std::int64_t cache_line_floats = 16;
/// The weights' gradient is summed in fixed parts, so it does not depend on the threads.
constexpr std::int64_t max_gradient_parts = 32;
constexpr std::int64_t min_pixels_per_part = 96;

struct Tap {
  const float* values;  ///< What the first pixel of the result reads.
  float* weights;       ///< Or their gradient.
};

/// The pixels of one line of a result. The steps count floats.
struct Sweep {
  const Tap* taps;
  const Tap* end;
  std::int64_t pixels;
  std::int64_t channels;
  std::int64_t tap_step;  ///< From one pixel's values to the next one's.
  float* line;
  std::int64_t line_step;
};

/// Each pixel of the line becomes the sum over the taps of weights x values.
template <int Lanes>
void sum_taps(const Sweep sweep) {
  using Vector [[gnu::vector_size(Lanes * sizeof(float))]] = float;
  for (std::int64_t first = 0; first < sweep.pixels; first += tile_pixels) {
    for (std::int64_t channel = 0; channel < sweep.channels; channel += Lanes) {
      Vector sums[tile_pixels] = {};
      for (const Tap* tap = sweep.taps; tap != sweep.end; ++tap) {
        const float* from = tap->values + first * sweep.tap_step + channel;
        Vector weights;
        std::memcpy(&weights, tap->weights + channel, sizeof weights);
#pragma GCC unroll 7
        for (int pixel = 0; pixel < tile_pixels; ++pixel) {
          Vector values;
          std::memcpy(&values, from + pixel * sweep.tap_step, sizeof values);
          sums[pixel] += weights * values;
        }
      }
#pragma GCC unroll 7
      for (int pixel = 0; pixel < tile_pixels; ++pixel) {
        const Vector sum = sums[pixel];
        std::memcpy(sweep.line + (first + pixel) * sweep.line_step + channel, &sum, sizeof sum);
      }
    }
  }
}

/// Adds to each tap's weights the sum over the pixels of line x values. The line ends in zeros.
template <int Lanes>
void add_to_taps(const Sweep sweep) {
  using Vector [[gnu::vector_size(Lanes * sizeof(float))]] = float;
  for (std::int64_t first = 0; first < sweep.pixels; first += tile_pixels) {
    for (std::int64_t channel = 0; channel < sweep.channels; channel += Lanes) {
      Vector factors[tile_pixels];
#pragma GCC unroll 7
      for (int pixel = 0; pixel < tile_pixels; ++pixel) {
        Vector factor;
        std::memcpy(&factor, sweep.line + (first + pixel) * sweep.line_step + channel,
                    sizeof factor);
        factors[pixel] = factor;
      }
      for (const Tap* tap = sweep.taps; tap != sweep.end; ++tap) {
        const float* from = tap->values + first * sweep.tap_step + channel;
        Vector sum;
        std::memcpy(&sum, tap->weights + channel, sizeof sum);
#pragma GCC unroll 7
        for (int pixel = 0; pixel < tile_pixels; ++pixel) {
          Vector values;
          std::memcpy(&values, from + pixel * sweep.tap_step, sizeof values);
          sum += factors[pixel] * values;
        }
        std::memcpy(tap->weights + channel, &sum, sizeof sum);
      }
    }
  }
}

template <class Value>
class DepthwiseConvolution final : public Operator {
 public:
  DepthwiseConvolution(const PlanRequest& request, Workspace& workspace)
      : layer_(request.node().attributes<Convolution>()),
        input_(request.node().input),
        output_(request.node().output),
        taps_(layer_.kernel.height * layer_.kernel.width),
        // With an odd number of cache lines, neighbouring pixels fall into different sets.
        pitch_(((input_.channels + cache_line_floats - 1) / cache_line_floats | 1) *
               cache_line_floats),
        line_floats_((input_.width + 3 * layer_.kernel.width + tile_pixels * layer_.stride) *
                     pitch_),
        workspace_(workspace),
        tap_lists_(omp_get_max_threads(), std::vector<Tap>(taps_)),
        kept_lines_(omp_get_max_threads(), std::vector<std::int64_t>(layer_.kernel.height)) {
    workspace.weights.reserve(sizeof(float) * max_gradient_parts * taps_ * pitch_);
    workspace.activations.reserve(sizeof(float) * omp_get_max_threads() * thread_floats());
  }

  void forward(const Operands& operands) override {
    pack_filters(operands.parameters[0].address());
    const float* bias = layer_.bias ? operands.parameters[1].address() : nullptr;
    parallel_for(line_count(operands, output_), line_cost(), [&](auto part) {
      Lines lines(*this, part.thread, operands.input(), input_);
      for (std::int64_t line = part.begin; line < part.end; ++line) {
        sum_taps<part.lanes>(over_input(lines, line, filters()));
        if (bias != nullptr) add_bias(bias, lines.own());
        store_line(lines.own(), output_, line, operands.output());
      }
    });
  }

  void backward(const Operands& operands) override {
    if (layer_.bias && !operands.parameter_gradients[1].empty()) {
      sum_rows_of(values_in<Value>(operands.output_gradient()), operands.samples * output_.area(),
                  output_.channels, output_.channels, operands.parameter_gradients[1].address());
    }
    if (!operands.parameter_gradients[0].empty()) write_weight_gradient(operands);
    if (!operands.input_gradient().empty()) write_input_gradient(operands);
  }

 private:
  /// One thread's copies of the latest lines of a batch of images, and one more line of its own.
  class Lines {
   public:
    Lines(DepthwiseConvolution& owner, int thread, Activations images, const SampleShape& shape)
        : owner_(owner),
          images_(images),
          shape_(shape),
          memory_(owner.workspace_.activations.template as<float>() +
                  thread * owner.thread_floats()),
          kept_(owner.kept_lines_[thread]),
          taps_(owner.tap_lists_[thread].data()) {
      std::fill_n(memory_, owner.thread_floats(), 0.0F);
      std::ranges::fill(kept_, -1);
    }

    /// The first pixel of a line of the batch. A kernel's width of zeros comes before it.
    const float* at(std::int64_t line) {
      const std::int64_t slot = line % std::ssize(kept_);
      float* first =
          memory_ + (slot + 1) * owner_.line_floats_ + owner_.layer_.kernel.width * owner_.pitch_;
      if (std::exchange(kept_[slot], line) != line) owner_.load_line(images_, shape_, line, first);
      return first;
    }
    float* own() const { return memory_; }
    Tap* taps() const { return taps_; }

   private:
    const DepthwiseConvolution& owner_;
    Activations images_;
    SampleShape shape_;
    float* memory_;
    std::vector<std::int64_t>& kept_;
    Tap* taps_;
  };

  std::int64_t thread_floats() const { return (layer_.kernel.height + 1) * line_floats_; }
  std::int64_t line_cost() const { return taps_ * output_.width * output_.channels; }
  static std::int64_t line_count(const Operands& operands, const SampleShape& shape) {
    return std::int64_t{operands.samples} * shape.height;
  }
  /// One row of channels for each tap.
  float* filters() const { return workspace_.weights.as<float>(); }

  void pack_filters(const float* weights) const {
    std::fill_n(filters(), taps_ * pitch_, 0.0F);
    for (std::int64_t tap = 0; tap < taps_; ++tap) {
      float* row = filters() + tap * pitch_;
      for (std::int64_t channel = 0; channel < input_.channels; ++channel) {
        row[channel] = weights[channel * taps_ + tap];
      }
    }
  }

  template <class From, class To>
  static void copy_pixels(const SampleShape& shape, const From* from, std::int64_t from_step,
                          To* to, std::int64_t to_step) {
    const std::int64_t channels = shape.channels;
    for (int pixel = 0; pixel < shape.width; ++pixel, from += from_step, to += to_step) {
#pragma omp simd
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        to[channel] = To(float(from[channel]));
      }
    }
  }
  void load_line(Activations images, const SampleShape& shape, std::int64_t line, float* to) const {
    copy_pixels(shape, values_in<Value>(images) + line * shape.width * shape.channels,
                shape.channels, to, pitch_);
  }
  void store_line(const float* from, const SampleShape& shape, std::int64_t line,
                  Activations images) const {
    copy_pixels(shape, from, pitch_, values_in<Value>(images) + line * shape.width * shape.channels,
                shape.channels);
  }

  void add_bias(const float* bias, float* line) const {
    for (int pixel = 0; pixel < output_.width; ++pixel, line += pitch_) {
      std::transform(bias, bias + output_.channels, line, line, std::plus());
    }
  }

  /// The taps by which a line of the output reads the input.
  Sweep over_input(Lines& lines, std::int64_t line, float* weights) const {
    const std::int64_t top = line % output_.height * layer_.stride - layer_.padding.height;
    Tap* tap = lines.taps();
    for (int row = 0; row < layer_.kernel.height; ++row) {
      if (top + row < 0 || top + row >= input_.height) continue;
      const float* values = lines.at(line / output_.height * input_.height + top + row);
      for (int column = 0; column < layer_.kernel.width; ++column) {
        *tap++ = {values + (column - layer_.padding.width) * pitch_,
                  weights + (row * layer_.kernel.width + column) * pitch_};
      }
    }
    return {lines.taps(),           tap,         output_.width, output_.channels,
            layer_.stride * pitch_, lines.own(), pitch_};
  }

  /// The taps by which the output has read every stride-th pixel of a line, from `first` on.
  Sweep over_output(Lines& lines, std::int64_t line, int first) const {
    const int stride = layer_.stride;
    const int y = static_cast<int>(line % input_.height) + layer_.padding.height;
    const int x = first + layer_.padding.width;
    Tap* tap = lines.taps();
    for (int row = y % stride; row < layer_.kernel.height && row <= y; row += stride) {
      const int source = (y - row) / stride;
      if (source >= output_.height) continue;
      const float* values = lines.at(line / input_.height * output_.height + source);
      for (int column = x % stride; column < layer_.kernel.width; column += stride) {
        *tap++ = {values + (x - column) / stride * pitch_,
                  filters() + (row * layer_.kernel.width + column) * pitch_};
      }
    }
    return {lines.taps(),    tap,    (input_.width - first + stride - 1) / stride,
            input_.channels, pitch_, lines.own() + first * pitch_,
            stride * pitch_};
  }

  void write_input_gradient(const Operands& operands) {
    pack_filters(operands.parameters[0].address());
    parallel_for(line_count(operands, input_), line_cost(), [&](auto part) {
      Lines lines(*this, part.thread, operands.output_gradient(), output_);
      for (std::int64_t line = part.begin; line < part.end; ++line) {
        for (int first = 0; first < std::min(layer_.stride, input_.width); ++first) {
          sum_taps<part.lanes>(over_output(lines, line, first));
        }
        store_line(lines.own(), input_, line, operands.input_gradient());
      }
    });
  }

  void write_weight_gradient(const Operands& operands) {
    const std::int64_t count = line_count(operands, output_);
    const std::int64_t parts = std::clamp<std::int64_t>(count * output_.width / min_pixels_per_part,
                                                        1, max_gradient_parts);
    const std::int64_t size = taps_ * pitch_;
    parallel_for(parts, count / parts * line_cost(), [&](auto own) {
      Lines lines(*this, own.thread, operands.input(), input_);
      for (std::int64_t part = own.begin; part < own.end; ++part) {
        float* sums = filters() + part * size;
        std::fill_n(sums, size, 0.0F);
        for (std::int64_t line = count * part / parts; line < count * (part + 1) / parts; ++line) {
          load_line(operands.output_gradient(), output_, line, lines.own());
          add_to_taps<own.lanes>(over_input(lines, line, sums));
        }
      }
    });
    float* total = filters();
    for (std::int64_t part = 1; part < parts; ++part) {
      std::transform(total, total + size, total + part * size, total, std::plus());
    }
    float* gradient = operands.parameter_gradients[0].address();
    for (std::int64_t channel = 0; channel < input_.channels; ++channel) {
      for (std::int64_t tap = 0; tap < taps_; ++tap) *gradient++ = total[tap * pitch_ + channel];
    }
  }

  Convolution layer_;
  SampleShape input_;
  SampleShape output_;
  std::int64_t taps_;
  std::int64_t pitch_;        ///< The floats from one pixel of a kept line to the next.
  std::int64_t line_floats_;  ///< With both borders, and room for the last tile to run over.
  Workspace& workspace_;
  /// Each thread has one of each.
  std::vector<std::vector<Tap>> tap_lists_;
  std::vector<std::vector<std::int64_t>> kept_lines_;
};

}  // namespace

Plan plan_depthwise_convolution(Workspace& workspace, const PlanRequest& request) {
  return with_value_type(workspace.stored, [&]<class Value>(Value) {
    return skip_frozen_weight(
        request,
        {.implementation = std::make_unique<DepthwiseConvolution<Value>>(request, workspace),
         .saves_input = true});
  });
}

}  // namespace roundel::nn::cpu
