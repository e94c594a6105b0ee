// Max and average pooling. Both passes gather, so each result is summed in floats and stored once.
#include <algorithm>
#include <utility>

#include "nn/cpu/operators.hpp"
#include "nn/maths/elements.hpp"
#include "nn/ops/pooling.hpp"

namespace roundel::nn::cpu {
namespace {

/// One pixel, of the input or of the output.
struct Pixel {
  std::int64_t sample;
  int row;
  int column;
  int channels;

  std::int64_t offset_in(const SampleShape& shape) const {
    return sample * shape.count() + std::int64_t{pixel_in(shape)} * channels;
  }
  std::int32_t pixel_in(const SampleShape& shape) const { return row * shape.width + column; }
  Pixel at(int other_row, int other_column) const {
    return {sample, other_row, other_column, channels};
  }
};

template <class Value>
class Pooling : public Operator {
 public:
  explicit Pooling(const Node& node)
      : input_(node.input),
        output_(node.output),
        windows_(node),
        pixel_bytes_(align_up(sizeof(float) * input_.channels, device_alignment)) {
    pixels_.reserve(pixel_bytes_ * omp_get_max_threads());
  }

 protected:
  /// Fills `result` with what `body(spot, values)` leaves in values that start as zeros.
  template <class Body>
  void fill(Activations result, const SampleShape& shape, int samples, const Body& body) const {
    const std::int64_t row_size = std::int64_t{shape.width} * shape.channels;
    parallel_for(std::int64_t{samples} * shape.height, row_size, [&](auto part) {
      auto* values = reinterpret_cast<float*>(pixels_.as<std::byte>() + part.thread * pixel_bytes_);
      Value* to = values_in<Value>(result) + part.begin * row_size;
      for (std::int64_t line = part.begin; line < part.end; ++line) {
        Pixel spot{line / shape.height, static_cast<int>(line % shape.height), 0, shape.channels};
        for (; spot.column < shape.width; ++spot.column, to += spot.channels) {
          std::fill_n(values, spot.channels, 0.0F);
          body(spot, values);
#pragma omp simd
          for (int index = 0; index < spot.channels; ++index) to[index] = Value(values[index]);
        }
      }
    });
  }

  template <class Body>
  void for_each_pixel_of(const Pixel& window, const Body& body) const {
    const auto& [rows, columns] = windows_;
    for (int y = rows.begin(window.row); y < rows.end(window.row); ++y) {
      for (int x = columns.begin(window.column); x < columns.end(window.column); ++x) {
        body(window.at(y, x));
      }
    }
  }

  template <class Body>
  void for_each_window_over(const Pixel& pixel, const Body& body) const {
    const auto& [rows, columns] = windows_;
    const int left = columns.first_over(pixel.column);
    for (int y = rows.first_over(pixel.row); rows.reaches(y, pixel.row); ++y) {
      for (int x = left; columns.reaches(x, pixel.column); ++x) body(pixel.at(y, x));
    }
  }

  SampleShape input_;
  SampleShape output_;
  Windows windows_;

 private:
  std::size_t pixel_bytes_;
  Scratch pixels_;  ///< One for each thread.
};

/// Saves, for each output, the pixel of the input that it came from.
template <class Value>
class MaxPooling final : public Pooling<Value> {
 public:
  using Pooling<Value>::Pooling;

  void forward(const Operands& operands) override {
    this->fill(operands.output(), output_, operands.samples, [&](Pixel window, float* best) {
      auto* winners = values_in<std::int32_t>(operands.saved) + window.offset_in(output_);
      bool first = true;
      this->for_each_pixel_of(window, [&](Pixel spot) {
        const Value* input = values_in<Value>(operands.input()) + spot.offset_in(input_);
        const std::int32_t pixel = spot.pixel_in(input_);
        const bool starts = std::exchange(first, false);
#pragma omp simd
        for (int index = 0; index < spot.channels; ++index) {
          const auto value = float(input[index]);
          const float maximum = best[index];
          const std::int32_t winner = winners[index];
          const bool better = starts || replaces_maximum(value, maximum);
          best[index] = better ? value : maximum;
          winners[index] = better ? pixel : winner;
        }
      });
    });
  }

  void backward(const Operands& operands) override {
    const Activations result = operands.input_gradient();
    this->fill(result, input_, operands.samples, [&](Pixel spot, float* sums) {
      const std::int32_t pixel = spot.pixel_in(input_);
      this->for_each_window_over(spot, [&](Pixel window) {
        const std::int64_t offset = window.offset_in(output_);
        const Value* gradient = values_in<Value>(operands.output_gradient()) + offset;
        const auto* winners = values_in<std::int32_t>(operands.saved) + offset;
#pragma omp simd
        for (int index = 0; index < window.channels; ++index) {
          const auto passed = float(gradient[index]);
          sums[index] += winners[index] == pixel ? passed : 0.0F;
        }
      });
    });
  }

 private:
  using Pooling<Value>::input_;
  using Pooling<Value>::output_;
};

template <class Value>
class AveragePooling final : public Pooling<Value> {
 public:
  using Pooling<Value>::Pooling;

  void forward(const Operands& operands) override {
    this->fill(operands.output(), output_, operands.samples, [&](Pixel window, float* sums) {
      this->for_each_pixel_of(window, [&](Pixel spot) {
        add_share(window, values_in<Value>(operands.input()) + spot.offset_in(input_), sums);
      });
    });
  }

  void backward(const Operands& operands) override {
    const Value* gradient = values_in<Value>(operands.output_gradient());
    const Activations result = operands.input_gradient();
    this->fill(result, input_, operands.samples, [&](Pixel spot, float* sums) {
      this->for_each_window_over(spot, [&](Pixel window) {
        add_share(window, gradient + window.offset_in(output_), sums);
      });
    });
  }

 private:
  using Pooling<Value>::input_;
  using Pooling<Value>::output_;

  void add_share(const Pixel& window, const Value* terms, float* sums) const {
    const float share = this->windows_.share(window.row, window.column);
#pragma omp simd
    for (int index = 0; index < window.channels; ++index)
      sums[index] += share * float(terms[index]);
  }
};

}  // namespace

Plan plan_max_pool(Workspace& workspace, const PlanRequest& request) {
  return with_value_type(workspace.stored, [&]<class Value>(Value) {
    return Plan{
        .implementation = std::make_unique<MaxPooling<Value>>(request.node()),
        .saved_bytes = sizeof(std::int32_t) * request.capacity * request.node().output.count()};
  });
}

Plan plan_average_pool(Workspace& workspace, const PlanRequest& request) {
  return with_value_type(workspace.stored, [&]<class Value>(Value) {
    return Plan{std::make_unique<AveragePooling<Value>>(request.node())};
  });
}

}  // namespace roundel::nn::cpu
