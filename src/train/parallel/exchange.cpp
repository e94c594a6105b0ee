#include "train/parallel/exchange.hpp"

#include <algorithm>
#include <utility>

namespace roundel::train {
namespace {

bool is_learned(const nn::Parameter& parameter) { return parameter.role != nn::Role::statistic; }

bool stays_local(const nn::Parameter& parameter, const ExchangeMethod& method) {
  return method.local_steps > 0 && is_learned(parameter);
}

std::vector<GradientSpec> declare(const nn::Graph& graph, const ExchangeMethod& method) {
  std::vector<GradientSpec> specs;
  for (const nn::Parameter& parameter : graph.parameters()) {
    specs.push_back({parameter.name, stays_local(parameter, method) ? Shape{0} : parameter.shape,
                     DataType::float32, /*exact=*/!is_learned(parameter)});
  }
  specs.push_back(
      {"loss, accuracy and votes", {nn::total_count + 1}, DataType::float32, /*exact=*/true});
  return specs;
}

GradientOptions exchange_options(const Context& context, const ExchangeMethod& method) {
  // Each rank divides by the size of the whole batch, so uneven shares weigh what they should.
  GradientOptions options(method.adasum ? Reduction::adasum : Reduction::sum);
  options.memory = context.gpu() < 0 ? Memory::host : Memory::device;
  options.compression = method.compression;
  options.powersgd_rank = method.powersgd_rank;
  options.sharded = method.sharded;
  return options;
}

nn::DeviceSpan<float> span_of(const Tensor& tensor) {
  return {static_cast<float*>(tensor.data()), tensor.count()};
}

}  // namespace

Exchange::Exchange(Context& context, nn::Kernels& kernels, const Settings& settings)
    : context_(context),
      kernels_(kernels),
      graph_(settings.graph),
      method_(settings.exchange),
      declared_(context, declare(graph_, method_), exchange_options(context, method_)),
      shards_(declared_.shards()) {
  for (std::size_t index = 0; index < declared_.specs().size(); ++index) {
    gradients_.push_back(span_of(declared_.tensor(index)));
  }
  shards_.pop_back();  // The totals.
  for (GradientShard& shard : shards_) {
    const nn::Parameter& parameter = graph_.parameters()[shard.gradient];
    if (!stays_local(parameter, method_)) continue;
    shard.count = parameter.count();
    gradients_[shard.gradient] =
        local_gradients_.emplace_back(kernels.allocate<float>(shard.count)).span();
  }
}

template <class T>
Tensor Exchange::tensor_of(nn::DeviceSpan<T> span) const {
  const Tensor tensor(span.address(), {static_cast<std::int64_t>(span.size())});
  return context_.gpu() < 0 ? tensor : tensor.on_device(kernels_.stream());
}

void Exchange::wait() { declared_.wait(kernels_.stream()); }

bool Exchange::buckets_changed() {
  if (!context_.options().autotune) return false;
  const std::vector<BucketInfo> before = std::exchange(buckets_, declared_.buckets());
  return !std::ranges::equal(before, buckets_, {}, &BucketInfo::bytes, &BucketInfo::bytes);
}

void Exchange::sum_over_ranks(nn::DeviceSpan<double> sums, const char* name) {
  if (context_.gpu() < 0) return context_.allreduce(tensor_of(sums), Reduction::sum, name);
  context_.allreduce_async(tensor_of(sums), Reduction::sum, name).wait(kernels_.stream());
}

Spans Exchange::shards_of(const Spans& tensors) const {
  Spans parts;
  parts.reserve(shards_.size());
  for (const GradientShard& shard : shards_) {
    parts.push_back(tensors[shard.gradient].slice(shard.begin, shard.count));
  }
  return parts;
}

std::vector<nn::Role> Exchange::roles_of_shards() const {
  std::vector<nn::Role> roles;
  roles.reserve(shards_.size());
  for (const GradientShard& shard : shards_)
    roles.push_back(graph_.parameters()[shard.gradient].role);
  return roles;
}

// Adasum and local SGD are about each rank's mean gradient, of which the ranks hold an n-th. Local
// gradients are clipped by the root mean square of their norms, so that all ranks judge a step
// alike.
nn::Teamwork Exchange::teamwork(nn::SumOverRanks sum_squares) const {
  const auto ranks = static_cast<float>(context_.size());
  if (method_.local_steps > 0) return {std::move(sum_squares), ranks, 1 / ranks};
  if (method_.sharded) return {std::move(sum_squares)};
  return {.gain = method_.adasum ? ranks : 1};
}

void Exchange::attach(const Spans& parameters, std::int64_t steps_done) {
  parameters_ = parameters;
  if (method_.local_steps == 0) return;
  std::vector<Tensor> learned;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (is_learned(graph_.parameters()[index])) learned.push_back(tensor_of(parameters[index]));
  }
  local_.emplace(context_, std::move(learned), method_.local_steps, steps_done);
}

void Exchange::after_update() {
  if (method_.sharded) gather(parameters_);
  if (local_) local_->step();
}

void Exchange::gather(const Spans& tensors) {
  std::vector<Tensor> views(gradients_.size());
  for (std::size_t index = 0; index < tensors.size(); ++index)
    views[index] = tensor_of(tensors[index]);
  declared_.gather(views, kernels_.stream());
}

nn::DeviceSpan<float> Exchange::compression_state() const {
  return span_of(declared_.compression_state());
}

}  // namespace roundel::train
