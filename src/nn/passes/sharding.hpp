// The plan for ZeRO stages 2 and 3. Parameters are grouped into blocks, of which each rank owns one
// shard. A block's whole weights or gradients exist only while stages need them, in a window of the
// arena that holds the activations. So they need no allocation, and share memory with those.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "nn/passes/passes.hpp"

namespace roundel::nn {

/// Parameters that lie in one flat tensor, like a FlatParameter of PyTorch's FSDP.
struct ParameterBlock {
  struct Member {
    std::size_t parameter;
    std::size_t offset;
    std::size_t count;
  };

  std::vector<Member> members;
  std::size_t size = 0;  ///< It includes padding, so that all shards are equal and aligned.
  bool requires_grad = true;
  bool is_saved = true;
};

/// Running statistics are in no block, and frozen parameters only if `with_frozen` is set.
std::vector<ParameterBlock> plan_blocks(const std::vector<Parameter>& parameters, int ranks,
                                        bool with_frozen);

/// Moves blocks between the ranks for a Network, which does not communicate itself. Each call is
/// ordered with the back end's other work, and a block has one transfer at a time.
class BlockExchange {
 public:
  virtual ~BlockExchange() = default;
  virtual const std::vector<ParameterBlock>& blocks() const = 0;
  /// The block's whole weights if every rank keeps them. If it is empty they must be gathered.
  virtual DeviceSpan<float> resident_weights(std::size_t block) const = 0;
  virtual void start_allgather(std::size_t block, DeviceSpan<float> weights) = 0;
  virtual void finish_allgather(std::size_t block) = 0;
  /// These may overwrite the gradients.
  virtual void start_reduce_scatter(std::size_t block, DeviceSpan<float> gradients) = 0;
  virtual void finish_reduce_scatter(std::size_t block, DeviceSpan<float> gradients) = 0;
};

/// What must happen to a block before the work of some moment.
struct BlockEvent {
  /// Events of one moment happen in this order, so that a window is left before it is reused.
  enum Kind : std::uint8_t {
    finish_reduce_scatter,
    start_reduce_scatter,
    start_allgather,
    finish_allgather
  };

  std::size_t moment;
  Kind kind;
  std::size_t block;
  std::size_t window;
};

struct BlockSchedule {
  static constexpr std::size_t no_window = SIZE_MAX;

  /// Indices into Program::windows.
  struct Windows {
    std::size_t forward = no_window;
    std::size_t backward = no_window;
    std::size_t gradients = no_window;
  };

  std::vector<Windows> windows;    ///< One for each block.
  std::vector<BlockEvent> events;  ///< In the order in which they happen.
};

/// Adds the windows to the program, before the memory plan places them. The next block is gathered
/// while this one computes, and a block's gradients are reduced while the next one's are computed.
BlockSchedule schedule_blocks(Program& program, const BlockExchange& exchange);

}  // namespace roundel::nn
