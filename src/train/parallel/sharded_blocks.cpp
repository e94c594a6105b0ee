#include "train/parallel/sharded_blocks.hpp"

#include <algorithm>

namespace roundel::train {

ShardedBlocks::ShardedBlocks(Context& context, nn::Backend& backend, const nn::Graph& graph,
                             bool shards_weights, Compression compression)
    : context_(context),
      backend_(backend),
      shards_weights_(shards_weights),
      blocks_(nn::plan_blocks(graph.parameters(), context.size(), shards_weights)),
      block_of_(graph.parameters().size()) {
  sum_.compression = compression;
  for (const nn::ParameterBlock& block : blocks_) {
    const std::size_t number = storage_.size();
    const std::size_t shard = block.size / context.size();
    Storage& own = storage_.emplace_back();
    own.weights = backend.memory().allocate<float>(shards_weights ? shard : block.size);
    own.own_weights = shards_weights ? own.weights.span() : own_shard_of(own.weights.span());
    if (block.requires_grad) own.own_gradients = backend.memory().allocate<float>(shard);
    const std::string& first = graph.parameters()[block.members.front().parameter].name;
    own.allgather_name = "weights from " + first + " on";
    own.reduce_scatter_name = "gradients from " + first + " on";

    const std::size_t shard_begin = shard * context.rank();
    for (const auto& [parameter, offset, count] : block.members) {
      block_of_[parameter] = number;
      const std::size_t begin = std::max(offset, shard_begin);
      const std::size_t end = std::min(offset + count, shard_begin + shard);
      if (begin >= end) continue;
      const std::size_t position = begin - shard_begin;
      pieces_.push_back({{parameter, begin - offset, end - begin},
                         number,
                         position,
                         own.own_weights.slice(position, end - begin),
                         block.requires_grad ? own.own_gradients.span().slice(position, end - begin)
                                             : nn::DeviceSpan<float>()});
    }
  }
}

std::size_t ShardedBlocks::payload_bytes(std::size_t block) const {
  return blocks_[block].size * (sum_.compression == Compression::none ? 4 : 2);
}

nn::DeviceSpan<float> ShardedBlocks::own_shard_of(nn::DeviceSpan<float> whole) const {
  const std::size_t shard = whole.size() / context_.size();
  return whole.slice(shard * context_.rank(), shard);
}

nn::DeviceSpan<float> ShardedBlocks::resident_weights(std::size_t block) const {
  return shards_weights_ ? nn::DeviceSpan<float>() : storage_[block].weights.span();
}

void ShardedBlocks::allgather_resident_weights() {
  if (shards_weights_) return;
  set_mode({});
  for (std::size_t block = 0; block < blocks_.size(); ++block)
    start_allgather(block, resident_weights(block));
  for (std::size_t block = 0; block < blocks_.size(); ++block) finish_allgather(block);
}

void ShardedBlocks::start_allgather(std::size_t block, nn::DeviceSpan<float> weights) {
  if (mode_.is_warm_up) return;
  Storage& own = storage_[block];
  own.transfer =
      context_.allgather_async(tensor_of(context_, backend_, own.own_weights), own.allgather_name,
                               tensor_of(context_, backend_, weights));
}

// A rank has no room for the whole gradients of an earlier micro-batch, so every micro-batch is
// reduced. The later ones are reduced in place, and then added to the shard.
void ShardedBlocks::start_reduce_scatter(std::size_t block, nn::DeviceSpan<float> gradients) {
  if (mode_.is_warm_up) return;
  if (mode_.on_gradients_ready) mode_.on_gradients_ready(block);
  Storage& own = storage_[block];
  const nn::DeviceSpan<float> result =
      mode_.accumulates ? own_shard_of(gradients) : own.own_gradients.span();
  own.transfer =
      context_.reduce_scatter_async(tensor_of(context_, backend_, gradients), sum_,
                                    own.reduce_scatter_name, tensor_of(context_, backend_, result));
}

void ShardedBlocks::finish_reduce_scatter(std::size_t block, nn::DeviceSpan<float> gradients) {
  wait(block);
  if (mode_.accumulates)
    backend_.math().add(storage_[block].own_gradients.span(), own_shard_of(gradients));
}

void ShardedBlocks::wait(std::size_t block) {
  std::optional<Work>& transfer = storage_[block].transfer;
  if (!transfer) return;
  const auto finish = [this, &work = *transfer] {
    context_.gpu() < 0 ? work.wait() : work.wait(backend_.memory().stream());
  };
  mode_.time_wait ? mode_.time_wait(finish) : finish();
  transfer.reset();
}

}  // namespace roundel::train
