// Exchanges chunks over one lane, by MPI messages, with several in flight so that the link stays
// busy while the processor adds.
//
// Each member owns a part of a chunk. On the first trip it receives that part from all the others
// and reduces it, and on the second it sends the result to all: 2 (n - 1) / n of the chunk leaves
// each, the least possible. Partial results are combined in the order of the lane's members.
// MPI_Allreduce chooses the order by an element's position in the buffer, which makes a fused
// tensor round differently from run to run, so it is used only on request.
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
class LanePipeline {
 public:
  /// The most chunks that may be started and not finished.
  static constexpr std::size_t depth = 3;

  /// Writes this member's contribution to a range, in the form given.
  using Produce = std::function<void(Range, std::byte*, Form)>;
  using Consume = std::function<void(Range, const std::byte*)>;

  explicit LanePipeline(const Communicator& lane);

  void start_allreduce(Range chunk, const ReduceRule& rule, const Produce& produce);
  /// These make only the first trip, or only the second. `owned` is by member.
  void start_scatter(const std::vector<Range>& owned, const ReduceRule& rule,
                     const Produce& produce);
  void start_gather(const std::vector<Range>& owned, const Produce& produce);
  /// Hands over the results of the oldest chunk.
  void finish(const Consume& consume);
  /// MPI sends nothing unless it is called.
  void keep_moving();

  /// All of the above, for memory that this member alone contributes, with at most one scale.
  void allreduce(const Segments& tensors, std::size_t chunk_bytes, const ReduceRule& rule,
                 Scales scales = {});

 private:
  struct Buffers {
    std::vector<std::byte> sent, received, results;
  };

  struct Flight {
    std::shared_ptr<Buffers> buffers = std::make_shared<Buffers>();
    std::unique_ptr<Requests> requests;
    ReduceRule rule{};
    std::vector<Range> owned;
    std::vector<const std::byte*> terms;  ///< Of this member's part, until they are reduced.
    std::vector<std::byte*> results;  ///< By member; null for a part that this one does not get.
  };

  Flight& board(const ReduceRule& rule);
  void place_results(Flight& flight, bool of_all) const;
  void send_parts(Flight& flight, const Produce& produce) const;
  void send_whole(Flight& flight, Range chunk, const Produce& produce) const;
  void sum_by_mpi(Flight& flight, Range chunk, const Produce& produce) const;
  void send_results(Flight& flight) const;
  void reduce_terms(Flight& flight) const;
  void take_off();

  const Communicator& lane_;
  std::array<Flight, depth> flights_;
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
};

/// Calls `start` and later `finish` for each of so many chunks, as far apart as a lane allows.
template <class Start, class Finish>
void in_pipeline(std::size_t chunks, Start start, Finish finish) {
  constexpr std::size_t lag = LanePipeline::depth - 1;
  for (std::size_t turn = 0; turn < chunks + lag; ++turn) {
    if (turn < chunks) start(turn);
    if (turn >= lag) finish(turn - lag);
  }
}

/// A Produce that copies from `tensors`, which must outlive it, as must their scale.
LanePipeline::Produce produce_from(const Segments& tensors, const ReduceRule& rule,
                                   Scales scales = {});

}  // namespace roundel
