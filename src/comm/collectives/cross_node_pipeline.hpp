// Runs the schedules of schedule.hpp over this rank's rails, by MPI messages. Several chunks are in
// flight, each at a step of its own, so that the link stays busy while the processor adds and while
// a chunk waits for the small messages at the top of the tree.
//
// MPI_Allreduce chooses the order of a sum by an element's position in the buffer, which makes a
// fused tensor round differently from run to run, so it is used only on request.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "base/arithmetic.hpp"
#include "comm/collectives/schedule.hpp"
#include "comm/collectives/weighted_sum.hpp"
#include "comm/transport/hierarchy.hpp"
#include "runtime/host_reduce.hpp"
#include "runtime/segments.hpp"

namespace roundel {

struct CrossNodeOp {
  Pattern pattern;
  ReduceRule rule{};  ///< Only a pattern that sums needs it.
  int root = 0;       ///< This is the number of a local group.
};

/// What one rail carries of a chunk. It is equal on all members of the rail.
struct RailPart {
  Range range;
  std::vector<std::size_t> offsets{};  ///< These are Shares::offsets, from the start of the range.
};

/// All members of a rail start the same parts on it in the same order, not counting empty ones.
/// Ranges are in bytes of finished elements.
class CrossNodePipeline {
 public:
  /// Writes this member's contribution to a range, in the form given.
  using Produce = std::function<void(Range, std::byte*, Form)>;
  using Consume = std::function<void(Range, const std::byte*)>;

  explicit CrossNodePipeline(const CommHierarchy& hierarchy);

  /// This many chunks may be started and not yet finished.
  std::size_t depth() const { return slots_.size(); }
  /// Calls `start_chunk` and later `finish_chunk` for each chunk, with depth() of them in flight.
  template <class Start, class Finish>
  void run(std::size_t chunks, Start start_chunk, Finish finish_chunk) const {
    const std::size_t lag = depth() - 1;
    for (std::size_t tick = 0; tick < chunks + lag; ++tick) {
      if (tick < chunks) start_chunk(tick);
      if (tick >= lag) finish_chunk(tick - lag);
    }
  }

  /// `parts` has an entry for each of this rank's rails.
  void start(const CrossNodeOp& op, std::span<const RailPart> parts, const Produce& produce);
  /// Divides the chunk evenly among all rails.
  void start(const CrossNodeOp& op, Range chunk, const Produce& produce);
  /// Waits for the oldest chunk, and passes its results to `consume`.
  void finish(const Consume& consume);
  /// Takes every step whose messages have arrived, and returns whether there was one. MPI sends
  /// nothing unless it is called, and the other nodes wait for these steps, so call this often.
  bool progress();

 private:
  /// One chunk's part on one rail.
  class Exchange {
   public:
    explicit Exchange(const Communicator& rail) : rail_(rail) {}

    void start(const CrossNodeOp& op, const RailPart& part, int tag, const Produce& produce);
    bool advance();
    bool is_done() const { return step_ == schedule_.steps.size(); }
    /// Call this only before the exchange is done.
    std::vector<int> late_peers() const { return requests_[step_].late_peers(); }
    void deliver(const Consume& consume) const;

   private:
    struct Buffers {
      std::vector<std::byte> terms, received, results;
    };

    Form form_of_terms() const { return rule_.stays_narrow ? Form::element : Form::partial; }
    std::size_t bytes_of_terms(std::size_t bytes) const {
      return bytes / size_of(rule_.type) * size_of(rule_, form_of_terms());
    }
    void start_mpi_allreduce(std::size_t bytes);
    void post_receives();
    void post_sends();
    void add_received();

    const Communicator& rail_;
    std::shared_ptr<Buffers> buffers_ = std::make_shared<Buffers>();
    std::deque<Requests> requests_;  ///< By step.
    Schedule schedule_;
    ReduceRule rule_{};
    std::size_t origin_ = 0;  ///< The schedule's ranges count from this byte of the chunk.
    std::size_t step_ = 0;
    int tag_ = 0;
    bool summed_by_mpi_ = false;
    const std::byte* next_received_ = nullptr;
  };

  const CommHierarchy& hierarchy_;
  std::vector<std::deque<Exchange>> slots_;  ///< Each has an entry for each rail.
  std::vector<std::size_t> started_on_rail_;
  std::vector<RailPart> even_parts_;
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
};

/// Returns a Produce that copies from `tensors`, with at most one scale. Both must outlive it.
CrossNodePipeline::Produce produce_from(const Segments& tensors, const ReduceRule& rule = {},
                                        Scales scales = {});
/// Returns a Consume that copies to `tensors`, which must outlive it.
CrossNodePipeline::Consume consume_into(const Segments& tensors);

}  // namespace roundel
