// Ways to sum a set of float tensors over all ranks, for `roundel bench` to time and check.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "roundel/roundel.hpp"

namespace roundel::tool {

class Workload {
 public:
  virtual ~Workload() = default;
  /// Sums every tensor over the ranks, in place, and returns when all are done.
  virtual void exchange() = 0;

  /// Gives the tensors small whole numbers that depend on rank, position and `round`, so that their
  /// sums are exact in any order.
  void fill(int rank, int round);
  /// How many elements are not the sum of what `ranks` ranks filled in.
  std::uint64_t count_wrong(int ranks, int round) const;

  /// Changes the order in which the tensors are submitted, which starts as last to first.
  void shuffle(std::mt19937& random);

 protected:
  void add(Span<float> tensor);

  std::vector<Span<float>> tensors_;
  std::deque<std::size_t> order_;
};

using Sizes = std::vector<std::int64_t>;

/// Declared gradients.
std::unique_ptr<Workload> in_library_memory(Context& context, const Sizes& sizes);
/// One named allreduce for each of the caller's tensors.
std::unique_ptr<Workload> in_own_memory(Context& context, const Sizes& sizes);
/// One MPI_Allreduce of as many bytes, on MPI_COMM_WORLD.
std::unique_ptr<Workload> through_plain_mpi(const Sizes& sizes);

}  // namespace roundel::tool
