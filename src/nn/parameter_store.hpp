// A model's weights in a back end's memory, and where their gradients go. An operator acquires a
// parameter just before it runs, and releases the gradient just after.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "nn/passes/sharding.hpp"

namespace roundel::nn {

/// The order of a convolution's weights in memory. Gradients and moments have the same.
enum class WeightLayout : std::uint8_t {
  backend,  ///< As kernels read them, so they are converted only at a load or a save.
  pytorch,  ///< As files hold them, so they are converted at every use.
};

class ParameterStore {
 public:
  /// `gradients` has a span for each parameter, or none at all. A frozen parameter's may be empty.
  /// The members of `blocks` have neither weights nor gradients until place_block() is called.
  ParameterStore(Backend& backend, std::vector<Parameter> parameters,
                 std::vector<DeviceSpan<float>> gradients, WeightLayout layout,
                 std::span<const ParameterBlock> blocks = {});

  /// Where a block's whole weights are in each pass, and where its gradients go.
  struct BlockPlace {
    DeviceSpan<float> forward, backward, gradients;
  };
  void place_block(const ParameterBlock& block, const BlockPlace& place);

  /// Where the forward pass has the weights. Under ZeRO-3 they are there only while it needs them.
  const std::vector<DeviceSpan<float>>& tensors() const { return tensors_; }
  /// All parameters end to end, in PyTorch's layout.
  void set_weights(const std::vector<float>& weights);
  std::vector<float> weights() const;

  /// These copy any tensor that is shaped like a parameter. The host has it in PyTorch's layout.
  void upload(std::size_t index, DeviceSpan<float> device, const float* host) const;
  void download(std::size_t index, float* host, DeviceSpan<const float> device) const;
  /// These convert such a tensor on the host. Any thread may call them.
  void to_stored_layout(std::size_t index, std::span<float> host) const;
  void to_pytorch_layout(std::size_t index, std::span<float> host) const;
  /// Whether the two layouts differ.
  bool is_stored_transposed(std::size_t index) const;

  ParameterCopies copies_of(const ParameterUse& use) const;
  /// Returns the parameter as a kernel reads it. `copy` is used if it must be converted.
  DeviceSpan<const float> acquire(std::size_t index, Activations copy, bool in_backward) const;
  /// Where the operator writes its gradient.
  DeviceSpan<float> gradient_target(const ParameterUse& use) const;
  /// Moves that into the store. Returns whether the parameter has a gradient that is now complete,
  /// unless that belongs to a block.
  bool release(const ParameterUse& use) const;

 private:
  /// The taps of a filter, or 1 if kernels read the parameter as PyTorch has it.
  std::int64_t taps_of(std::size_t index) const;
  void transpose_on_host(std::size_t index, const float* from, float* to, bool to_stored) const;

  Backend& backend_;
  std::vector<Parameter> parameters_;
  WeightLayout layout_;
  Buffer<float> memory_;
  std::vector<DeviceSpan<float>> tensors_;
  std::vector<DeviceSpan<float>> backward_tensors_;
  std::vector<DeviceSpan<float>> gradients_;
  std::vector<bool> is_in_block_;
};

}  // namespace roundel::nn
