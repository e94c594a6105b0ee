// A replica's gradients and what its ExchangeMethod does with them, in the order of the back end's
// other work. Every rank makes the same calls.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nn/optim/optimizer.hpp"
#include "roundel/gradients.hpp"
#include "roundel/local_sgd.hpp"
#include "train/config/settings.hpp"

namespace roundel::train {

using Spans = std::vector<nn::DeviceSpan<float>>;

class Exchange {
 public:
  Exchange(Context& context, nn::Kernels& kernels, const Settings& settings);

  const Gradients& declared() const { return declared_; }
  /// Each parameter's gradient, then the batch's totals and the votes to pause, which are summed
  /// at every step whatever the method.
  const Spans& gradients() const { return gradients_; }
  void ready(std::size_t index) { declared_.ready(index, kernels_.stream()); }
  void wait();
  /// Whether autotuning has cut them anew since the last call.
  bool buckets_changed();
  void sum_over_ranks(nn::DeviceSpan<double> sums, const char* name);

  /// The parts of the parameters that this rank updates.
  const std::vector<GradientShard>& shards() const { return shards_; }
  /// Those parts of tensors that are like the parameters.
  Spans shards_of(const Spans& tensors) const;
  std::vector<nn::Role> roles_of_shards() const;
  /// `sum_squares` is used if the ranks hold different gradients.
  nn::Teamwork teamwork(nn::SumOverRanks sum_squares) const;

  /// Call it once, before the first step.
  void attach(const Spans& parameters, std::int64_t steps_done);
  bool follows_update() const { return method_.sharded || local_; }
  void after_update();
  bool weights_differ() const { return local_.has_value(); }
  /// Gives all ranks every shard of those tensors, and spoils the gradients.
  void gather(const Spans& tensors);
  nn::DeviceSpan<float> compression_state() const;

 private:
  template <class T>
  Tensor tensor_of(nn::DeviceSpan<T> span) const;

  Context& context_;
  nn::Kernels& kernels_;
  const nn::Graph& graph_;
  ExchangeMethod method_;
  Gradients declared_;
  std::vector<nn::Buffer<float>> local_gradients_;
  Spans gradients_;
  std::vector<GradientShard> shards_;
  std::vector<BucketInfo> buckets_ = declared_.buckets();
  Spans parameters_;
  std::optional<LocalSgd> local_;
};

}  // namespace roundel::train
