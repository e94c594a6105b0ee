// The back-end interface: all memory and all maths of training go through it.
//
// Calls take effect in the order they are made, but may return before they have; only those that
// read something back wait. One thread uses a Kernels and all that it makes, and it outlives them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "nn/backend/device_memory.hpp"
#include "nn/backend/optimizer_maths.hpp"
#include "nn/backend/row_kernels.hpp"
#include "nn/backend/step_state.hpp"
#include "roundel/train/graph.hpp"
#include "roundel/train/samples.hpp"

namespace roundel::nn {

class Packing;

/// A batch of activations or of their gradients. Type and layout are the back end's own affair.
using Activations = DeviceSpan<std::byte>;

inline float* floats(Activations activations) {
  return reinterpret_cast<float*>(activations.address());
}

/// Adds up sums, such as a batch norm's, over all ranks, in order with the back end's other work.
using SumOverRanks = std::function<void(DeviceSpan<double>)>;

/// How many sums that is: two for each channel, and a count.
constexpr std::size_t norm_sum_count(int channels) {
  return 2 * static_cast<std::size_t>(channels) + 1;
}

/// The operands of one operator. The backward pass gets the same values, but an input or the output
/// only if the Plan asks for it. The forward pass gets no gradients of activations.
struct Operands {
  int samples = 0;  ///< At least 1, and at most the planned capacity.
  bool training = false;
  float share = 1.0F;  ///< These samples' share of the step's.
  std::uint64_t random_key = 0;
  DeviceSpan<const std::int64_t> sample_indices;  ///< Positions in the data set, to key masks.
  const SumOverRanks* sum_over_ranks = nullptr;   ///< Null unless batch norm is synchronised.
  const Packing* packing = nullptr;               ///< Of a batch of sequences.

  /// The first node's sources, and then those of fused nodes that lie outside the operator.
  std::vector<Activations> inputs;
  Activations output;
  DeviceSpan<std::byte> saved;                      ///< Of Plan::saved_bytes.
  std::vector<DeviceSpan<const float>> parameters;  ///< In PyTorch's layout.

  Activations output_gradient;                         ///< The operator may overwrite it.
  std::vector<Activations> input_gradients;            ///< Overwritten. Empty if not needed.
  std::vector<DeviceSpan<float>> parameter_gradients;  ///< Overwritten, in PyTorch's layout.

  Activations input() const { return inputs.front(); }
  Activations input_gradient() const { return input_gradients.front(); }
};

class Operator {
 public:
  virtual ~Operator() = default;
  virtual void forward(const Operands& operands) = 0;
  virtual void backward(const Operands& operands) = 0;
  /// Writes the last forward pass's output again. Only for a Plan that `repeats`.
  virtual void repeat(const Operands& /*operands*/) {}
};

struct PlanRequest {
  const std::vector<Node>& nodes;
  std::size_t first;    ///< The node to plan. The back end may fuse its followers.
  int capacity;         ///< The most samples in a batch.
  bool input_gradient;  ///< Whether the backward pass is asked for that of the first input.

  const Node& node() const { return nodes[first]; }

  /// The layer so many nodes on, if it is of that kind and the only reader of the node before it.
  template <class Kind>
  const Kind* follower(std::size_t distance) const {
    if (first + distance >= nodes.size()) return nullptr;
    const Node& before = nodes[first + distance - 1];
    const Node& candidate = nodes[first + distance];
    for (const Value& source : candidate.sources) {
      if (source.node == before.index && before.readers == 1) {
        return std::get_if<Kind>(&candidate.layer);
      }
    }
    return nullptr;
  }
};

struct Plan {
  std::unique_ptr<Operator> implementation;
  std::size_t node_count = 1;   ///< How many nodes the operator covers.
  std::size_t saved_bytes = 0;  ///< What it keeps from the forward to the backward pass.
  bool rereads_input = true;    ///< Whether the backward pass reads the first input.
  bool rereads_output = true;
  /// Its output is better made again for the backward pass than kept. It must reread its one input.
  bool repeats = false;
};

/// For an operator whose backward pass needs only gradients, and what it saved.
inline Plan plan_forgetful(std::unique_ptr<Operator> implementation, std::size_t saved_bytes = 0) {
  return {std::move(implementation), 1, saved_bytes, false, false};
}

/// Samples as data sets hold them: in channel, row, column order, one after another.
struct RawSamples {
  DeviceSpan<const std::byte> data;
  SampleType type;
  Extent extent;
  int samples;
};

/// One or more samples in the host's memory.
struct HostBatch {
  int samples;
  SampleType type;
  const std::byte* data;
  const std::int32_t* labels;
  const std::int64_t* indices;  ///< Each sample's position in its data set.
};

struct DeviceBatch {
  RawSamples raw;
  DeviceSpan<const std::int32_t> labels;
  DeviceSpan<const std::int64_t> indices;
};

/// Brings batches into the back end's memory.
class Feeder {
 public:
  virtual ~Feeder() = default;
  /// The host's memory may be reused at once. The result serves the calls made before the next
  /// feed(). Waits if the back end is several batches behind.
  virtual DeviceBatch feed(const HostBatch& batch) = 0;
};

/// Times the back end's work, rather than the calls that queue it.
class Stopwatch {
 public:
  static constexpr std::size_t most_unread_laps = 16;

  virtual ~Stopwatch() = default;
  /// The lap ends, and the next begins, when the back end has done all that it has been given.
  virtual void end_lap() = 0;
  /// The seconds of the oldest lap that has not been read. Waits for its end.
  virtual double read_lap() = 0;
};

struct LossOperands {
  int rows;  ///< One for each target.
  int classes;
  Activations logits;
  DeviceSpan<const std::int32_t> labels;
  float gradient_scale;
  DeviceSpan<const float> loss_scale;  ///< One more factor, unless it is empty.
  float label_smoothing;
  Activations logit_gradient;  ///< Empty when evaluating.
  DeviceSpan<float> totals;    ///< Overwritten.
};

struct UpdateOperands {
  DeviceSpan<float> weights;
  DeviceSpan<const float> gradient;
  DeviceSpan<float> first_moment;   ///< SGD's velocity.
  DeviceSpan<float> second_moment;  ///< Empty for SGD.
};

class Kernels {
 public:
  virtual ~Kernels() = default;

  /// The value of --device that selects this back end.
  virtual std::string device() const = 0;

  /// The cudaStream_t on which all work is queued, or null if it is done on the host.
  virtual void* stream() const = 0;
  virtual std::unique_ptr<Feeder> make_feeder(const Extent& extent, int capacity) = 0;
  virtual std::unique_ptr<Stopwatch> make_stopwatch() = 0;

  /// The memory starts as zeros.
  virtual Allocation allocate_bytes(std::size_t bytes) = 0;
  /// The host's memory may be reused as soon as these return.
  virtual void upload_bytes(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download_bytes(void* host, const void* device, std::size_t bytes) = 0;

  virtual std::size_t activation_bytes(const Extent& extent, int capacity) const = 0;
  /// Layers on sequences are not planned here, but built on rows().
  virtual Plan plan(const PlanRequest& request) = 0;
  virtual RowKernels& rows() = 0;
  /// Converts the top left `kept` part of each sample to activations.
  virtual void import_samples(const RawSamples& raw, const Extent& kept, Activations output) = 0;
  /// Adds the first `count` values of `terms` to `sums`.
  virtual void add_activations(Activations sums, Activations terms, std::int64_t count) = 0;
  virtual void download_activations(float* host, Activations values, std::int64_t count) = 0;
  virtual void softmax_cross_entropy(const LossOperands& operands) = 0;

  virtual void zero(DeviceSpan<float> values) = 0;
  virtual void add(DeviceSpan<float> sums, DeviceSpan<const float> values) = 0;
  virtual void add(DeviceSpan<double> sums, DeviceSpan<const float> values) = 0;

  /// Runs judge_step() on the tensors' gradients. `sum_over_ranks` is null unless the other ranks
  /// hold other gradients, whose squares count too.
  virtual void judge(const std::vector<UpdateOperands>& tensors, const StepRule& rule,
                     DeviceSpan<const float> totals, DeviceSpan<StepState> state,
                     const SumOverRanks* sum_over_ranks) = 0;
  /// One optimizer step, if the verdict in `state` is to apply it.
  virtual void update(const std::vector<UpdateOperands>& tensors, const UpdateRule& rule,
                      DeviceSpan<const StepState> state) = 0;

  template <class T>
  Buffer<T> allocate(std::size_t count) {
    return {allocate_bytes(count * sizeof(T)), count};
  }
  template <class T>
  void upload(DeviceSpan<T> device, const T* host) {
    upload_bytes(device.address(), host, device.bytes());
  }
  template <class T>
  void download(std::remove_const_t<T>* host, DeviceSpan<T> device) {
    download_bytes(host, device.address(), device.bytes());
  }
};

/// Whether this processor has instructions that multiply in that type, or that oneDNN does it with.
bool cpu_computes_in(Precision precision);

/// The back end for processors, on oneDNN. Sets the calling thread's OpenMP thread count. The
/// precision is that of convolutions' factors, and of activations unless they are to stay floats.
std::unique_ptr<Kernels> make_cpu_kernels(int threads, Precision precision = Precision::fp32,
                                          bool float_activations = false);

}  // namespace roundel::nn
