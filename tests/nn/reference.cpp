#include "nn/reference.hpp"

#include <algorithm>
#include <cmath>

#include "nn/maths/elements.hpp"
#include "nn/tape.hpp"

namespace roundel::testing {
namespace {

using Numbers = std::vector<Number>;
/// One layer's output for each sample, in channel, row, column order. A sequence goes token by
/// token.
using Outputs = std::vector<Numbers>;

class ReferenceNetwork {
 public:
  ReferenceNetwork(const nn::Graph& graph, const std::vector<double>& weights,
                   const Samples& samples, bool training, std::uint64_t random_key)
      : graph_(graph), samples_(samples), training_(training), random_key_(random_key) {
    auto weight = weights.begin();
    for (const nn::Parameter& parameter : graph.parameters()) {
      Numbers& numbers = parameters_.emplace_back();
      while (numbers.size() < parameter.count()) numbers.push_back(tape_.constant(*weight++));
    }
    auto value = samples.values.begin();
    for (Numbers& numbers : outputs_.emplace_back(samples.labels.size())) {
      while (std::ssize(numbers) < graph.input().count())
        numbers.push_back(tape_.constant(*value++));
    }
  }

  Outcome run(double smoothing) {
    for (const nn::Node& node : graph_.nodes()) {
      node_ = &node;
      Outputs result;
      if (const auto* norm = std::get_if<nn::BatchNorm>(&node.layer)) result = normalise(*norm);
      for (sample_ = result.size(); sample_ < samples_.labels.size(); ++sample_) {
        result.push_back(std::visit([&](const auto& layer) { return apply(layer); }, node.layer));
      }
      outputs_.push_back(std::move(result));
      first_parameter_ += node.parameter_count;
    }
    Outcome outcome;
    Number loss = tape_.constant(0);
    const int classes = graph_.output().channels;
    for (sample_ = 0; sample_ < samples_.labels.size(); ++sample_) {
      const Number* logits = outputs_.back()[sample_].data();
      for (const int label : graph_.has_sequences() ? tokens(nn::Utterance::answer)
                                                    : std::vector{samples_.labels[sample_]}) {
        loss = loss + cross_entropy({logits, logits + classes}, label, smoothing, outcome);
        logits += classes;
      }
    }
    outcome.loss = loss.value();
    tape_.differentiate(loss);
    for (const auto& [number, value] : statistics_) number.gradient() = value;
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      for (const Number& number : parameters_[index]) {
        outcome.gradient.push_back(graph_.parameters()[index].requires_grad ? number.gradient()
                                                                            : 0);
      }
    }
    return outcome;
  }

 private:
  const Outputs& inputs(std::size_t source = 0) const {
    return outputs_[node_->sources[source].node + 1];
  }
  const Numbers& input(std::size_t source = 0) const { return inputs(source)[sample_]; }
  const Numbers& parameter(std::size_t own) const { return parameters_[first_parameter_ + own]; }
  bool is_trained(std::size_t own) const {
    return graph_.parameters()[first_parameter_ + own].requires_grad;
  }

  std::vector<int> tokens(nn::Utterance which) const {
    const int length = graph_.input().width;
    const float* first = &samples_.values[(2 * sample_ + static_cast<int>(which)) * length];
    return {first, std::find(first, first + length, float{nn::padding_token})};
  }

  Number cross_entropy(const Numbers& logits, int label, double smoothing, Outcome& outcome) {
    Number sum = tape_.constant(0);
    Number all = tape_.constant(0);
    int ahead = 0;
    for (const Number& logit : logits) {
      sum = sum + exp(logit);
      all = all + logit;
      ahead += logit.value() > logits[label].value() ? 1 : 0;
    }
    outcome.correct += ahead == 0 ? 1 : 0;
    outcome.in_top_five += ahead < 5 ? 1 : 0;
    ++outcome.targets;
    return log(sum) - logits[label] * (1 - smoothing) -
           all * (smoothing / static_cast<double>(logits.size()));
  }

  Numbers dense(const Numbers& weights, const Numbers& bias, const Number* vector) {
    const std::size_t size = weights.size() / bias.size();
    Numbers result =
        tape_.sum_products({vector, vector + size}, weights, bias.size(),
                           [size, count = weights.size()](const Tape::Product& product) {
                             for (std::size_t weight = 0; weight < count; ++weight) {
                               product(weight / size, weight % size, weight);
                             }
                           });
    for (std::size_t index = 0; index < bias.size(); ++index)
      result[index] = result[index] + bias[index];
    return result;
  }

  Numbers apply(const nn::Linear&) { return dense(parameter(0), parameter(1), input().data()); }

  Numbers apply(const nn::Convolution& layer) {
    const nn::SampleShape in = node_->input;
    const nn::SampleShape out = node_->output;
    const auto visit = [=](const Tape::Product& product) {
      const int taps = layer.kernel.height * layer.kernel.width;
      for (int output = 0; output < out.count(); ++output) {
        const int pixel = output % static_cast<int>(out.area());
        for (int tap = 0; tap < taps; ++tap) {
          const int y =
              pixel / out.width * layer.stride - layer.padding.height + tap / layer.kernel.width;
          const int x =
              pixel % out.width * layer.stride - layer.padding.width + tap % layer.kernel.width;
          if (y < 0 || x < 0 || y >= in.height || x >= in.width) continue;
          const int filter = output / (out.height * out.width);
          const int group_size = in.channels / layer.groups;
          const int first = filter / (out.channels / layer.groups) * group_size;
          for (int channel = 0; channel < group_size; ++channel) {
            product(output, ((first + channel) * in.height + y) * in.width + x,
                    (filter * group_size + channel) * taps + tap);
          }
        }
      }
    };
    Numbers result = tape_.sum_products(input(), parameter(0), out.count(), visit);
    for (std::size_t index = 0; layer.bias && index < result.size(); ++index) {
      result[index] = result[index] + parameter(1)[index / out.area()];
    }
    return result;
  }

  Outputs normalise(const nn::BatchNorm& layer) {
    Outputs result = inputs();
    const std::int64_t area = node_->input.area();
    for (int channel = 0; channel < node_->input.channels; ++channel) {
      std::vector<Number*> values;
      for (Numbers& sample : result) {
        for (std::int64_t pixel = 0; pixel < area; ++pixel)
          values.push_back(&sample[channel * area + pixel]);
      }
      Number mean = parameter(2)[channel];
      Number variance = parameter(3)[channel];
      if (training_ && (is_trained(2) || is_trained(3))) {
        const auto count = static_cast<double>(values.size());
        mean = variance = tape_.constant(0);
        for (const Number* value : values) mean = mean + *value * (1 / count);
        for (const Number* value : values)
          variance = variance + (*value - mean) * (*value - mean) * (1 / count);
        const auto samples = static_cast<double>(result.size());
        statistics_.emplace_back(parameter(2)[channel], samples * mean.value());
        statistics_.emplace_back(parameter(3)[channel],
                                 samples * variance.value() * count / (count - 1));
      }
      const Number gain =
          exp(log(variance + tape_.constant(layer.epsilon)) * -0.5) * parameter(0)[channel];
      for (Number* value : values) *value = (*value - mean) * gain + parameter(1)[channel];
    }
    return result;
  }
  Numbers apply(const nn::BatchNorm&) { return {}; }

  Numbers apply(const nn::Relu&) {
    Numbers result = input();
    for (Number& value : result) value = value * (value.value() > 0 ? 1 : 0);
    return result;
  }

  Numbers apply(const nn::Dropout& layer) {
    Numbers result = input();
    const std::uint64_t key = nn::dropout_key(random_key_, node_->index, samples_.indices[sample_]);
    for (std::size_t index = 0; training_ && index < result.size(); ++index) {
      result[index] = result[index] *
                      (nn::random_uniform(key, index) < layer.rate ? 0 : 1 / (1.0 - layer.rate));
    }
    return result;
  }

  /// `span(output, inputs)` gives a window's first and last place along an axis, padding included.
  template <class Span>
  Numbers pool(bool maximum, const Span& span) {
    const nn::SampleShape in = node_->input;
    const nn::SampleShape out = node_->output;
    Numbers result;
    for (int output = 0; output < out.count(); ++output) {
      const auto [top, bottom] = span(output / out.width % out.height, in.height);
      const auto [left, right] = span(output % out.width, in.width);
      Number value = tape_.constant(maximum ? -HUGE_VAL : 0);
      for (int y = std::max(top, 0); y <= std::min(bottom, in.height - 1); ++y) {
        for (int x = std::max(left, 0); x <= std::min(right, in.width - 1); ++x) {
          const Number own = input()[(output / out.area() * in.height + y) * in.width + x];
          if (!maximum) value = value + own * (1.0 / ((bottom - top + 1) * (right - left + 1)));
          if (maximum && own.value() > value.value()) value = own;
        }
      }
      result.push_back(value);
    }
    return result;
  }
  template <class Pool>
  Numbers slide(bool maximum, const Pool& layer) {
    return pool(maximum, [&](int output, int) {
      const int first = output * layer.stride - layer.padding;
      return std::pair{first, first + layer.window - 1};
    });
  }
  Numbers apply(const nn::MaxPool& layer) { return slide(true, layer); }
  Numbers apply(const nn::AveragePool& layer) { return slide(false, layer); }
  Numbers apply(const nn::AdaptiveAveragePool& layer) {
    return pool(false, [&](int output, double size) {
      return std::pair{static_cast<int>(std::floor(output * size / layer.side)),
                       static_cast<int>(std::ceil((output + 1) * size / layer.side)) - 1};
    });
  }

  Numbers apply(const nn::Flatten&) { return input(); }

  /// The ops of Graph::apply() come here too. The only custom one in these tests is ScaledSquare.
  Numbers apply(const nn::Custom&) {
    const std::string& op = node_->op.name;
    Numbers result = input();
    for (std::size_t index = 0; index < result.size(); ++index) {
      Number& value = result[index];
      if (op == "sigmoid") {
        value = sigmoid(value);
      } else if (op == "silu") {
        value = value * sigmoid(value);
      } else if (op == "scale_channels") {
        value = value * input(1)[index / node_->input.area()];
      } else {
        value = value * value * parameter(0)[0];
      }
    }
    return result;
  }

  Numbers apply(const nn::Add&) {
    Numbers result = input();
    std::transform(result.begin(), result.end(), input(1).begin(), result.begin(), std::plus());
    return result;
  }

  Numbers apply(const nn::Concatenate&) {
    Numbers result;
    for (std::size_t source = 0; source < node_->sources.size(); ++source) {
      result.insert(result.end(), input(source).begin(), input(source).end());
    }
    return result;
  }

  Numbers apply(const nn::Embedding& layer) {
    std::vector<int> read = tokens(layer.utterance);
    if (layer.utterance == nn::Utterance::answer) {
      read.insert(read.begin(), nn::start_token);
      read.pop_back();
    }
    Numbers result;
    for (const int token : read) {
      std::copy_n(&parameter(0)[token * layer.features], layer.features,
                  std::back_inserter(result));
    }
    return result;
  }

  /// Returns every hidden vector, and leaves the last state in `state`.
  Numbers recur(Numbers& state) {
    const std::size_t width = state.size() / 2;
    Numbers result;
    for (std::size_t first = 0; first < input().size(); first += node_->input.channels) {
      Numbers gates = dense(parameter(0), parameter(2), &input()[first]);
      const Numbers more = dense(parameter(1), parameter(3), state.data());
      std::transform(gates.begin(), gates.end(), more.begin(), gates.begin(), std::plus());
      for (std::size_t unit = 0; unit < width; ++unit) {
        Number& cell = state[width + unit];
        cell = sigmoid(gates[width + unit]) * cell +
               sigmoid(gates[unit]) * tanh(gates[2 * width + unit]);
        result.push_back(state[unit] = sigmoid(gates[3 * width + unit]) * tanh(cell));
      }
    }
    return result;
  }
  Numbers apply(const nn::Encoder&) {
    Numbers state(node_->output.channels, tape_.constant(0));
    recur(state);
    return state;
  }
  Numbers apply(const nn::Decoder&) {
    Numbers state = input(1);
    return recur(state);
  }

  Numbers apply(const nn::Readout&) {
    Numbers result;
    for (std::size_t first = 0; first < input().size(); first += node_->input.channels) {
      const Numbers row = dense(parameter(0), parameter(1), &input()[first]);
      result.insert(result.end(), row.begin(), row.end());
    }
    return result;
  }

  const nn::Graph& graph_;
  const Samples& samples_;
  bool training_;
  std::uint64_t random_key_;
  Tape tape_;
  std::vector<Numbers> parameters_;
  std::vector<Outputs> outputs_;  ///< The input, and then each node's.
  std::vector<std::pair<Number, double>> statistics_;
  const nn::Node* node_ = nullptr;
  std::size_t first_parameter_ = 0;
  std::size_t sample_ = 0;
};

}  // namespace

Outcome run_reference(const nn::Graph& graph, const std::vector<double>& weights,
                      const Samples& samples, bool training, std::uint64_t random_key,
                      double label_smoothing) {
  return ReferenceNetwork(graph, weights, samples, training, random_key).run(label_smoothing);
}

}  // namespace roundel::testing
