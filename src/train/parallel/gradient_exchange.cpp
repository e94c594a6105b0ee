#include "train/parallel/gradient_exchange.hpp"

#include <algorithm>
#include <utility>

namespace roundel::train {
namespace {

bool stays_local(const nn::Parameter& parameter, const ExchangeOptions& options) {
  return options.keeps_gradients_local && parameter.requires_grad && is_learned(parameter);
}

Gradients declare(Context& context, const nn::Graph& graph, const ExchangeOptions& options) {
  std::vector<GradientSpec> specs;
  for (const nn::Parameter& parameter : graph.parameters()) {
    const bool is_in_block = options.blocks != BlockSharding::none && is_learned(parameter);
    const bool travels =
        parameter.requires_grad && !is_in_block && !stays_local(parameter, options);
    specs.push_back({parameter.name, travels ? parameter.shape : Shape{0}, DataType::float32,
                     /*exact=*/!is_learned(parameter)});
  }
  specs.push_back(
      {"loss, accuracy and votes", {nn::total_count + 1}, DataType::float32, /*exact=*/true});
  GradientOptions placed = options.gradients;
  placed.memory = context.gpu() < 0 ? Memory::host : Memory::device;
  return {context, std::move(specs), placed};
}

nn::DeviceSpan<float> span_of(const Tensor& tensor) {
  return {static_cast<float*>(tensor.data()), tensor.count()};
}

}  // namespace

std::size_t element_count(const Spans& tensors) {
  std::size_t count = 0;
  for (const auto& tensor : tensors) count += tensor.size();
  return count;
}

GradientExchange::GradientExchange(Context& context, nn::Backend& backend, const nn::Graph& graph,
                                   const ExchangeOptions& options)
    : context_(context),
      backend_(backend),
      graph_(graph),
      declared_(declare(context, graph, options)),
      shards_(declared_.shards()) {
  for (std::size_t index = 0; index < declared_.specs().size(); ++index) {
    gradients_.push_back(span_of(declared_.tensor(index)));
  }
  shards_.pop_back();  // The totals belong to no parameter.
  for (GradientShard& shard : shards_) {
    const nn::Parameter& parameter = parameters()[shard.gradient];
    if (!stays_local(parameter, options)) continue;
    shard.count = parameter.count();
    gradients_[shard.gradient] =
        local_gradients_.emplace_back(backend.memory().allocate<float>(shard.count)).span();
  }
  if (options.blocks == BlockSharding::none) return;
  blocks_ = std::make_unique<ShardedBlocks>(context, backend, graph,
                                            options.blocks == BlockSharding::weights_too,
                                            options.gradients.compression);
  const std::vector<GradientShard> outside = std::exchange(shards_, {});
  for (const ShardedBlocks::Piece& piece : blocks_->pieces()) shards_.push_back(piece.range);
  for (const GradientShard& shard : outside) {
    if (!blocks_->block_of(shard.gradient)) shards_.push_back(shard);
  }
}

std::vector<BucketInfo> GradientExchange::buckets() const {
  std::vector<BucketInfo> buckets = declared_.buckets();
  for (std::size_t block = 0; blocks_ && block < blocks_->blocks().size(); ++block) {
    if (!blocks_->blocks()[block].requires_grad) continue;
    buckets.push_back({blocks_->payload_bytes(block), {gradient_index_of(block)}});
  }
  return buckets;
}

bool GradientExchange::buckets_changed() {
  if (!context_.options().autotune) return false;
  const std::vector<BucketInfo> before = std::exchange(buckets_, declared_.buckets());
  return !std::ranges::equal(before, buckets_, {}, &BucketInfo::bytes, &BucketInfo::bytes);
}

nn::DeviceSpan<float> GradientExchange::compression_state() const {
  return span_of(declared_.compression_state());
}

void GradientExchange::sum_over_ranks(nn::DeviceSpan<double> sums, const char* name) {
  if (context_.gpu() < 0) return context_.allreduce(tensor_of(sums), Reduction::sum, name);
  context_.allreduce_async(tensor_of(sums), Reduction::sum, name).wait(backend_.memory().stream());
}

Spans GradientExchange::shards_of(const Spans& tensors,
                                  nn::DeviceSpan<float> ShardedBlocks::Piece::*in_block) const {
  Spans parts;
  parts.reserve(shards_.size());
  if (blocks_) {
    for (const ShardedBlocks::Piece& piece : blocks_->pieces()) parts.push_back(piece.*in_block);
  }
  for (const GradientShard& shard : std::span(shards_).subspan(parts.size())) {
    parts.push_back(tensors[shard.gradient].slice(shard.begin, shard.count));
  }
  return parts;
}

std::vector<nn::ParameterGroup> GradientExchange::groups_of_shards() const {
  std::vector<nn::ParameterGroup> groups;
  groups.reserve(shards_.size());
  for (const GradientShard& shard : shards_) groups.emplace_back(parameters()[shard.gradient]);
  return groups;
}

void GradientExchange::allgather(const Spans& tensors) {
  std::vector<Tensor> views(gradients_.size());
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    views[index] = tensor_of(tensors[index].slice(0, gradients_[index].size()));
  }
  declared_.gather(views, backend_.memory().stream());
}

}  // namespace roundel::train
