// The description of a network: its inputs, ops, outputs and parameters. It holds no tensors and
// needs no back end.
#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "roundel/train/layers.hpp"
#include "roundel/train/samples.hpp"

namespace roundel::nn {

/// `floating` is fp32, or the 16-bit type that --dtype chooses.
enum class DType : std::uint8_t { floating, int32 };

/// The element type and shape of one sample's part of a value.
struct TensorType {
  static constexpr int dense = -1;

  /// Row-major, with the features last: an image is height x width x channels.
  std::vector<int> shape = {};
  DType dtype = DType::floating;
  /// A sequence is as long as the graph's input with this index, and at most shape[0].
  int sequence = dense;

  /// An image, or a vector if it has one pixel.
  static TensorType of(const SampleShape& shape);
  /// The last dimension as channels. A matrix is an image that is one pixel wide.
  SampleShape extent() const;
  bool operator==(const TensorType& other) const {
    return shape == other.shape && dtype == other.dtype && sequence == other.sequence;
  }
};

/// A sample in a data set is all of the graph's inputs end to end.
struct Input {
  std::string name;
  /// Token sequences are int32, have their own index as `sequence`, and end at a padding_token.
  TensorType type;
  /// The data set stores this image in channel, row, column order.
  bool channels_first = false;
  /// Teacher forcing: ops read start_token and then all tokens but the last, and the tokens
  /// themselves are the labels.
  bool shifted = false;
  /// A language model's input. A sample holds the tokens and then as many labels. It ends at a
  /// negative token, and a negative label is no target.
  bool causal = false;
};

/// One output of a node, or one input of the graph.
struct Value {
  static constexpr int graph_input = -1;

  int node = graph_input;
  SampleShape extent;
  int port = 0;  ///< Which of the node's outputs, or of the graph's inputs.
  TensorType type = {};
};

/// An op of the registry, with the settings of one use. roundel/train/ops.hpp makes these.
struct Op {
  std::string name;
  std::any attributes = {};
};

/// An op in its place in a graph.
struct Node {
  Layer layer;  ///< What add() or join() was given. After apply() it is a null Custom.
  std::vector<Value> sources;
  SampleShape input;  ///< Of the first source.
  SampleShape output;
  int index = 0;
  int readers = 0;  ///< How often later nodes have it as a source.
  std::size_t parameter_count = 0;
  Op op = {};
  std::vector<Value> outputs = {};
  std::vector<std::size_t> parameters = {};  ///< Indices into Graph::parameters().

  template <class Attributes>
  const Attributes& attributes() const {
    return std::any_cast<const Attributes&>(op.attributes);
  }
};

enum class Role : std::uint8_t {
  weight,
  norm,  ///< A norm's scale or shift, or a projection's bias, which weight decay leaves alone.
  /// A norm's running mean or variance. Its "gradient" is the micro-batch's value times its share
  /// of the step, so the allreduce of gradients also keeps the ranks' statistics equal.
  statistic,
};

/// What a parameter's initial values are drawn from.
struct Distribution {
  enum Kind : std::uint8_t { constant, uniform, normal };

  Kind kind = constant;
  float scale = 0.0F;  ///< The value, the largest magnitude, or the standard deviation.
};

/// A parameter is named and shaped as in PyTorch's state dict.
struct Parameter {
  std::string name;
  std::vector<std::int64_t> shape;
  Distribution start = {};
  Role role = Role::weight;
  bool requires_grad = true;
  float learning_rate_scale = 1.0F;
  /// Kernels read this filter with its second dimension, the input channels, last.
  bool channels_last = false;
  /// False for a frozen weight that every job loads anew, such as the base of a LoRA adapter.
  bool is_saved = true;

  std::size_t count() const;
};

/// An op does not fit its inputs.
class ShapeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Nodes in the order of the forward pass.
class Graph {
 public:
  /// A graph with one input, an image or a vector.
  explicit Graph(SampleShape input);
  static Graph with_inputs(std::vector<Input> inputs);

  /// Appends a layer that reads tip(). Its parameters become `name`.weight and so on.
  Graph& add(const Layer& layer, const std::string& name = {});
  /// Appends a layer with several inputs.
  Graph& join(const Layer& layer, const std::vector<Value>& sources, const std::string& name = {});
  /// Appends any op, and returns its outputs. The first becomes tip().
  std::vector<Value> apply(const Op& op, const std::vector<Value>& sources,
                           const std::string& name = {});
  /// What the next add() reads: the last layer's output, unless from() was called since.
  Value tip() const { return tip_; }
  Graph& from(const Value& value);
  /// Without this call the last node's output is the graph's.
  Graph& set_outputs(const std::vector<Value>& outputs);

  /// Replaces PyTorch's default initialisation of a parameter.
  Graph& start(const std::string& parameter, Distribution distribution);
  /// Ties two weights: the first is dropped, and its op uses the second.
  Graph& share(const std::string& parameter, const std::string& with);
  /// These take a glob, such as "layer1.*", and throw if no parameter's name matches it.
  Graph& freeze(const std::string& pattern);
  Graph& scale_learning_rate(const std::string& pattern, float scale);
  /// Freezes every parameter that the glob does not match, and leaves those out of saved files.
  Graph& train_only_adapters(const std::string& pattern);

  const std::vector<Input>& inputs() const { return inputs_; }
  Value input_value(int index) const;
  std::vector<Value> outputs() const;
  /// The shape of a sample in a data set.
  SampleShape input() const { return sample_; }
  /// The shape of the first output.
  SampleShape output() const { return outputs().front().extent; }
  bool has_sequences() const;
  /// Whether a back end must keep its activations in fp32.
  bool needs_floats() const;
  const std::vector<Node>& nodes() const { return nodes_; }
  /// In the order of the forward pass.
  const std::vector<Parameter>& parameters() const { return parameters_; }
  std::size_t weight_count() const;

  /// The same function on the top left part of the input that can reach the output. Pooling an
  /// odd size drops a row and a column, and nothing that feeds only those need be computed.
  Graph without_unused_border() const;

  /// All parameters end to end.
  std::vector<float> initial_weights(std::uint64_t seed) const;
  /// Writes `count` of those values, from element `first` of one parameter on.
  void draw_initial_weights(std::uint64_t seed, std::size_t parameter, std::size_t first,
                            std::size_t count, float* target) const;

 private:
  Value resolve(const Value& value) const;
  std::size_t find_parameter(const std::string& name) const;

  SampleShape sample_;
  std::vector<Input> inputs_;
  Value tip_;
  Value last_output_;
  std::vector<Value> outputs_;
  std::vector<Node> nodes_;
  std::vector<Parameter> parameters_;
};

}  // namespace roundel::nn
