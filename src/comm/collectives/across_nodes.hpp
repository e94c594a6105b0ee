// Collectives for a job of several neighbourhoods, a chunk at a time. Each lane's rank reduces its
// share of the chunk over its neighbourhood, finishes it with the other neighbourhoods, and hands
// the result to its neighbours. So what crosses the network does not grow with the ranks of a node.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "comm/collectives/lane_pipeline.hpp"
#include "comm/collectives/weighted_sum.hpp"
#include "comm/transport/fabric.hpp"
#include "runtime/segments.hpp"

namespace roundel {

class AcrossNodes {
 public:
  explicit AcrossNodes(Fabric& fabric);

  /// What travels is the same for these two, so neighbourhoods may differ in which they call.
  /// `scales` are by neighbour.
  void allreduce_in_place(const SharedMemory& buckets, Range bucket, const ReduceRule& rule,
                          Scales scales);
  void allreduce(const Segments& tensors, const ReduceRule& rule, Scales scales = {});
  /// As in Collectives.
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shares, std::byte* target,
                      const ReduceRule& rule);
  /// Each rank's share of `data` is in place already.
  void allgather(std::byte* data, const std::vector<Range>& shares);

 private:
  using Staging = Neighbourhood::Staging;

  /// A slice of every rank's share, with those of each neighbourhood side by side.
  struct Slices {
    Segments all;
    std::vector<Range> lane_parts;  ///< Of `all`: what this lane handles for each neighbourhood.
    Range mine;                     ///< Of `all`.
  };

  std::size_t slice_bytes() const;
  Slices slices(std::byte* data, const std::vector<Range>& shares, std::size_t index) const;
  Range lane_share(Range range) const { return share(range, fabric_.lanes(), neighbours_.rank()); }
  /// Reduces the neighbours' copies, each of which starts at `base(neighbour)`.
  LanePipeline::Produce reducing(std::function<std::byte*(int)> base, const ReduceRule& rule,
                                 Scales scales);
  /// Shows the neighbours a chunk that they have packed, and returns how to reduce it.
  LanePipeline::Produce publish(const Segments& tensors, Range chunk, const ReduceRule& rule,
                                Scales scales = {});
  /// Finishes the lanes' oldest chunk, and returns where all neighbours can read it.
  const std::byte* collect();
  void barrier();

  Fabric& fabric_;
  Neighbourhood& neighbours_;
  std::optional<LanePipeline> lane_;
  std::vector<std::byte*> places_;
};

}  // namespace roundel
