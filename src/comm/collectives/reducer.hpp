// Builds every reduction that callers can ask for from the plain ones of a Collectives, on any
// device. Tensors that it cannot take as they are get packed, scaled and widened into the fusion
// buffer, summed there, and unpacked, so a 16-bit result is rounded only once. Compression to 16
// bits narrows them instead.
#pragma once

#include <span>
#include <vector>

#include "comm/collectives/collectives.hpp"

namespace roundel {

/// How to reduce a batch of tensors. It is equal on all ranks.
struct ReducePlan {
  ReduceRule rule;
  bool scaled = false;  ///< Some rank's tensors have a scale, or there is a postscale.
  double postscale = 1;
  Compression compression = Compression::none;  ///< It is never PowerSGD.

  bool leaves_values_alone() const { return !scaled && compression == Compression::none; }
};

class FusionBufferReducer {
 public:
  explicit FusionBufferReducer(Collectives& collectives) : collectives_(collectives) {}

  /// Each tensor's source and target are the same or do not overlap.
  void allreduce(std::span<const Conversion> tensors, const ReducePlan& plan);
  /// `tensor.count` is the source's number of elements, and `shards` count elements too.
  void reduce_scatter(const Conversion& tensor, std::vector<Range> shards, int rank,
                      const ReducePlan& plan);

 private:
  bool is_direct(const ReducePlan& plan, std::size_t tensors) const;
  void flush(const ReducePlan& plan);

  Collectives& collectives_;
  Segments segments_;
  std::vector<Conversion> packing_;
  std::vector<Conversion> unpacking_;
  std::size_t packed_ = 0;  ///< The number of elements in the fusion buffer.
};

/// Returns eight bytes filled with the reduction's identity, which a joined rank contributes.
std::uint64_t identity_pattern(const ReduceRule& rule);

}  // namespace roundel
