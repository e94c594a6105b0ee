// A layer and a data set of one's own: own_layer_and_data --data rings
#include <cmath>
#include <cstring>
#include <roundel/train.hpp>

namespace nn = roundel::nn;
namespace data = roundel::data;

/// Points on three rings round the origin. The ring is the class.
class Rings : public data::Dataset {
 public:
  explicit Rings(int count)
      : Dataset({"rings", "rings", {2}, nn::SampleType::float32, labels_of(count)}) {}

  void read(std::int64_t index, std::byte* target) const override {
    const auto radius = static_cast<float>(1 + labels()[index]);
    const auto angle = static_cast<float>(index + size());
    const float point[] = {radius * std::cos(angle), radius * std::sin(angle)};
    std::memcpy(target, point, sizeof point);
  }

 private:
  static std::vector<std::int32_t> labels_of(int count) {
    std::vector<std::int32_t> labels(count);
    for (int index = 0; index < count; ++index) labels[index] = index % 3;
    return labels;
  }
};

/// A ReLU that learns its slope below zero.
class Prelu : public nn::CustomOp {
 public:
  std::vector<nn::Parameter> parameters(const nn::SampleShape& /*input*/) const override {
    return {{"weight", {1}, {nn::Distribution::constant, 0.25F}}};
  }

  void forward(const nn::LayerCall& call) const override {
    for (std::int64_t at = 0; at < call.samples * call.input_extent.count(); ++at) {
      call.output[at] = call.input[at] * slope(call, at);
    }
  }

  void backward(const nn::LayerCall& call) const override {
    float sum = 0;
    for (std::int64_t at = 0; at < call.samples * call.input_extent.count(); ++at) {
      sum += call.output_gradient[at] * std::fmin(call.input[at], 0.0F);
      if (call.input_gradient != nullptr)
        call.input_gradient[at] = call.output_gradient[at] * slope(call, at);
    }
    *call.parameter_gradients[0] = sum;
  }

 private:
  static float slope(const nn::LayerCall& call, std::int64_t at) {
    return call.input[at] > 0 ? 1 : *call.parameters[0];
  }
};

int main(int argc, char** argv) {
  const auto build = [](const roundel::models::ModelOptions& options) {
    return nn::Graph(options.input)
        .add(nn::Flatten{})
        .add(nn::Linear{32}, "hidden")
        .add(nn::Custom{std::make_shared<Prelu>()}, "prelu")
        .add(nn::Linear{options.classes}, "head");
  };
  const auto open = [](const std::string& path, data::Split split) {
    return path == "rings" ? std::make_unique<Rings>(split == data::Split::training ? 6000 : 500)
                           : nullptr;
  };
  return roundel::train::run(argc, argv, {{{"prelu", build}}, open});
}
