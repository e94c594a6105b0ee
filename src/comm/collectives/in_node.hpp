// Allreduce for a job that is one neighbourhood. Every element is summed in rank order.
#pragma once

#include <vector>

#include "comm/collectives/weighted_sum.hpp"
#include "comm/transport/neighbourhood.hpp"
#include "runtime/host_reduce.hpp"
#include "runtime/segments.hpp"

namespace roundel {

class InNodeAllreduce {
 public:
  explicit InNodeAllreduce(Neighbourhood& ranks) : ranks_(ranks), places_(ranks.size()) {}

  /// `scales` are by rank.
  void in_place(const SharedMemory& buckets, Range bucket, const ReduceRule& rule, Scales scales);
  void scatter_in_place(const SharedMemory& buckets, Range bucket, const ReduceRule& rule,
                        Scales scales);
  void staged(const Segments& tensors, const ReduceRule& rule);

 private:
  using Staging = Neighbourhood::Staging;

  /// Points `places_` at this rank's share of every bucket, and returns its number of elements.
  std::size_t find_my_share(const SharedMemory& buckets, Range bucket, const ReduceRule& rule);
  void all_reduce_everything(const Segments& tensors, const ReduceRule& rule);
  void pipeline(const Segments& tensors, const ReduceRule& rule);
  void reduce_my_share(const Segments& tensors, Range chunk, Staging staging,
                       const ReduceRule& rule);

  Neighbourhood& ranks_;
  std::vector<std::byte*> places_;  ///< Where each rank's copy of the elements at hand is.
};

}  // namespace roundel
