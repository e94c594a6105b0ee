// Builds every reduction that callers can ask for from the plain ones of a Collectives, on any
// device. What that cannot take as it is gets packed, scaled and widened into the fusion buffer,
// summed there, and unpacked, so a 16-bit result is rounded once. Compression to 16 bits packs the
// other way.
#pragma once

#include <span>
#include <vector>

#include "comm/collectives/collectives.hpp"

namespace roundel {

/// Equal on all ranks.
struct ReducePlan {
  ReduceRule rule;
  bool scaled = false;  ///< Whether any rank's tensors have a scale, or there is a postscale.
  double postscale = 1;
  Compression compression = Compression::none;  ///< Not PowerSGD.

  bool leaves_values_alone() const { return !scaled && compression == Compression::none; }
};

class Reducer {
 public:
  explicit Reducer(Collectives& collectives) : collectives_(collectives) {}

  /// Each tensor's source and target are the same or do not overlap.
  void allreduce(std::span<const Conversion> tensors, const ReducePlan& plan);
  /// `tensor.count` is the source's and `shares` are in elements.
  void reduce_scatter(const Conversion& tensor, std::vector<Range> shares, int rank,
                      const ReducePlan& plan);

 private:
  bool is_direct(const ReducePlan& plan, std::size_t tensors) const;
  void flush(const ReducePlan& plan);

  Collectives& collectives_;
  Segments segments_;
  std::vector<Conversion> packing_;
  std::vector<Conversion> unpacking_;
  std::size_t packed_ = 0;  ///< Elements.
};

/// Eight bytes of the value that leaves a reduction's result as it is.
std::uint64_t neutral_pattern(const ReduceRule& rule);

}  // namespace roundel
