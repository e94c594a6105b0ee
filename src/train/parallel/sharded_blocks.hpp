// ZeRO stages 2 and 3: this rank's shard of each block of parameters, and the collectives that the
// network asks for as its passes reach a block. src/nn/passes/sharding.hpp plans when that is.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "nn/passes/sharding.hpp"
#include "roundel/gradients.hpp"

namespace roundel::train {

/// The library's view of the back end's memory.
template <class T>
Tensor tensor_of(const Context& context, nn::Backend& backend, nn::DeviceSpan<T> span) {
  const Tensor tensor(span.address(), {static_cast<std::int64_t>(span.size())});
  return context.gpu() < 0 ? tensor : tensor.on_device(backend.memory().stream());
}

class ShardedBlocks final : public nn::BlockExchange {
 public:
  /// The run of one parameter that lies in this rank's shard of a block.
  struct Piece {
    GradientShard range;
    std::size_t block;
    std::size_t position;  ///< Where it begins in the shard.
    nn::DeviceSpan<float> weights;
    nn::DeviceSpan<float> gradients;  ///< Empty if the parameter is frozen.
  };

  /// How to serve the network's next passes.
  struct Mode {
    /// A warm-up is not collective, so nothing is sent and the network computes on garbage.
    bool is_warm_up = false;
    /// Add to the gradients of the step's earlier micro-batches.
    bool accumulates = false;
    /// If these are set, every wait goes through the first, and the second is told of each block
    /// whose gradients are complete.
    std::function<void(const std::function<void()>& wait)> time_wait = {};
    std::function<void(std::size_t block)> on_gradients_ready = {};
  };

  /// Stage 3 `shards_weights`. Stage 2 keeps them whole, and updates its shard in place.
  ShardedBlocks(Context& context, nn::Backend& backend, const nn::Graph& graph, bool shards_weights,
                Compression compression);

  const std::vector<nn::ParameterBlock>& blocks() const override { return blocks_; }
  /// They are in the order of the blocks, and then of their positions.
  const std::vector<Piece>& pieces() const { return pieces_; }
  bool shards_weights() const { return shards_weights_; }
  /// Returns the block that holds the parameter, if any does.
  std::optional<std::size_t> block_of(std::size_t parameter) const { return block_of_[parameter]; }
  /// The bytes that each rank contributes to the block's reduce-scatter.
  std::size_t payload_bytes(std::size_t block) const;

  void set_mode(Mode mode) { mode_ = std::move(mode); }
  /// Gives every rank the updated shards of the weights that it keeps whole.
  void allgather_resident_weights();

  nn::DeviceSpan<float> resident_weights(std::size_t block) const override;
  void start_allgather(std::size_t block, nn::DeviceSpan<float> weights) override;
  void finish_allgather(std::size_t block) override { wait(block); }
  void start_reduce_scatter(std::size_t block, nn::DeviceSpan<float> gradients) override;
  void finish_reduce_scatter(std::size_t block, nn::DeviceSpan<float> gradients) override;

 private:
  struct Storage {
    nn::Buffer<float> weights;
    nn::DeviceSpan<float> own_weights;
    nn::Buffer<float> own_gradients;
    std::string allgather_name;
    std::string reduce_scatter_name;
    std::optional<Work> transfer;
  };

  nn::DeviceSpan<float> own_shard_of(nn::DeviceSpan<float> whole) const;
  void wait(std::size_t block);

  Context& context_;
  nn::Backend& backend_;
  bool shards_weights_;
  ReduceOptions sum_{Reduction::sum};
  std::vector<nn::ParameterBlock> blocks_;
  std::vector<std::optional<std::size_t>> block_of_;
  std::vector<Storage> storage_;
  std::vector<Piece> pieces_;
  Mode mode_;
};

}  // namespace roundel::train
