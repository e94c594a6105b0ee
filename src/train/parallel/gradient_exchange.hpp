// A replica's gradients, declared to the library as buckets, and the collectives that strategies
// run on them. Every call is ordered with the back end's other work, and every rank makes the same
// calls.
#pragma once

#include <vector>

#include "nn/optim/optimizer.hpp"
#include "roundel/gradients.hpp"

namespace roundel::train {

/// A list of tensors in the back end's memory.
using Spans = std::vector<nn::DeviceSpan<float>>;

std::size_t element_count(const Spans& tensors);

inline bool is_learned(const nn::Parameter& parameter) {
  return parameter.role != nn::Role::statistic;
}

struct ExchangeOptions {
  // Each rank divides by the size of the global batch, so a sum weighs uneven shares correctly.
  GradientOptions gradients{Reduction::sum};
  /// Exchange only the statistics of norms and the totals, and keep learned gradients on the rank.
  bool keeps_gradients_local = false;
};

class GradientExchange {
 public:
  GradientExchange(Context& context, nn::Backend& backend, const nn::Graph& graph,
                   const ExchangeOptions& options);

  Context& context() const { return context_; }
  nn::Backend& backend() const { return backend_; }
  const std::vector<nn::Parameter>& parameters() const { return graph_.parameters(); }
  const Gradients& declared() const { return declared_; }

  /// Each parameter's gradient, which is empty if it is frozen. One more tensor follows them, with
  /// the batch's totals and the votes to pause, and every strategy sums that one at every step.
  const Spans& gradients() const { return gradients_; }
  /// Starts the allreduce of any bucket that this gradient completes.
  void ready(std::size_t index) { declared_.ready(index, backend_.memory().stream()); }
  /// Makes the back end's later work wait for all buckets.
  void wait() { declared_.wait(backend_.memory().stream()); }
  /// Whether autotuning has changed the buckets since the last call.
  bool buckets_changed();
  /// PowerSGD's error feedback and factors. Empty with any other compression.
  nn::DeviceSpan<float> compression_state() const;
  void sum_over_ranks(nn::DeviceSpan<double> sums, const char* name);

  /// The parts that this rank updates, of tensors that are shaped like the parameters. They are the
  /// whole tensors unless the optimizer is sharded.
  Spans shards_of(const Spans& tensors) const;
  const std::vector<GradientShard>& shards() const { return shards_; }
  std::vector<nn::ParameterGroup> groups_of_shards() const;
  /// Gives every rank all shards of those tensors. This overwrites the gradients.
  void allgather(const Spans& tensors);

  /// The library's view of the back end's memory.
  template <class T>
  Tensor tensor_of(nn::DeviceSpan<T> span) const {
    const Tensor tensor(span.address(), {static_cast<std::int64_t>(span.size())});
    return context_.gpu() < 0 ? tensor : tensor.on_device(backend_.memory().stream());
  }

 private:
  Context& context_;
  nn::Backend& backend_;
  const nn::Graph& graph_;
  Gradients declared_;
  std::vector<nn::Buffer<float>> local_gradients_;
  Spans gradients_;
  std::vector<GradientShard> shards_;
  std::vector<BucketInfo> buckets_ = declared_.buckets();
};

}  // namespace roundel::train
