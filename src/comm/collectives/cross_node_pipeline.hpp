// Exchanges chunks over one cross-node communicator, by MPI messages. Several chunks are in flight,
// so that the link stays busy while the processor adds.
//
// An allreduce is a direct reduce-scatter followed by a direct allgather. Each member owns a shard
// of the chunk: it receives that shard from all the others, reduces it, and sends the result to
// all. So each member sends 2 (n - 1) / n of the chunk, which is the least possible. The terms are
// added in the order of the members. MPI_Allreduce chooses the order by an element's position in
// the buffer, which makes a fused tensor round differently from run to run, so it is used only on
// request.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "base/arithmetic.hpp"
#include "comm/collectives/weighted_sum.hpp"
#include "comm/transport/communicator.hpp"
#include "runtime/host_reduce.hpp"
#include "runtime/segments.hpp"

namespace roundel {

/// All members make the same calls in the same order. Ranges are in bytes of finished elements.
class CrossNodePipeline {
 public:
  /// This many chunks may be started and not yet finished.
  static constexpr std::size_t depth = 3;

  /// Writes this member's contribution to a range, in the form given.
  using Produce = std::function<void(Range, std::byte*, Form)>;
  using Consume = std::function<void(Range, const std::byte*)>;

  explicit CrossNodePipeline(const Communicator& cross);

  void start_allreduce(Range chunk, const ReduceRule& rule, const Produce& produce);
  /// These run only the first phase, or only the second. `owned` has each member's shard.
  void start_reduce_scatter(const std::vector<Range>& owned, const ReduceRule& rule,
                            const Produce& produce);
  void start_allgather(const std::vector<Range>& owned, const Produce& produce);
  /// Waits for the oldest chunk, and passes its results to `consume`.
  void finish(const Consume& consume);
  /// Lets MPI make progress, as it sends nothing unless it is called.
  void progress();

  /// Runs a whole allreduce of memory that this member alone contributes, with at most one scale.
  void allreduce(const Segments& tensors, std::size_t chunk_bytes, const ReduceRule& rule,
                 Scales scales = {});

 private:
  struct Buffers {
    std::vector<std::byte> sent, received, results;
  };

  struct InFlightChunk {
    std::shared_ptr<Buffers> buffers = std::make_shared<Buffers>();
    std::unique_ptr<Requests> requests;
    ReduceRule rule{};
    std::vector<Range> owned;
    std::vector<const std::byte*> terms;  ///< Each member's copy of this one's shard.
    std::vector<std::byte*> results;      ///< By member; null for a shard that is not received.
  };

  InFlightChunk& prepare_slot(const ReduceRule& rule);
  void allocate_results(InFlightChunk& slot, bool of_all) const;
  void send_shards(InFlightChunk& slot, const Produce& produce) const;
  void send_one_shot(InFlightChunk& slot, Range chunk, const Produce& produce) const;
  void send_results(InFlightChunk& slot) const;
  void reduce_terms(InFlightChunk& slot) const;
  void commit_slot();

  const Communicator& cross_;
  std::array<InFlightChunk, depth> slots_;
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
};

/// Calls `start` and later `finish` for each chunk, with as many in flight as the pipeline holds.
template <class Start, class Finish>
void run_pipelined(std::size_t chunks, Start start, Finish finish) {
  constexpr std::size_t lag = CrossNodePipeline::depth - 1;
  for (std::size_t tick = 0; tick < chunks + lag; ++tick) {
    if (tick < chunks) start(tick);
    if (tick >= lag) finish(tick - lag);
  }
}

/// Returns a Produce that copies from `tensors`. They and the scale must outlive it.
CrossNodePipeline::Produce produce_from(const Segments& tensors, const ReduceRule& rule,
                                        Scales scales = {});

}  // namespace roundel
