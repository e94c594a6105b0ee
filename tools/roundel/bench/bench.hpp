// `roundel bench`: times allreduce beside plain MPI, and checks every sum that it times.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <random>
#include <string>
#include <vector>

#include "roundel/roundel.hpp"

namespace roundel::tool {

/// One way to sum a set of float tensors over all ranks.
class Workload {
 public:
  virtual ~Workload() = default;
  /// Sums every tensor over the ranks, in place, and returns when all are done.
  virtual void exchange() = 0;

  /// Gives the tensors small whole numbers that depend on rank, position and `round`, so that their
  /// sums are exact in any order.
  void fill(int rank, int round);
  /// Counts the elements that are not the sum of what `ranks` ranks filled in.
  std::uint64_t count_wrong(int ranks, int round) const;

  /// Changes the order in which the tensors are submitted, which starts as last to first.
  void shuffle(std::mt19937& random) { std::ranges::shuffle(order_, random); }

 protected:
  void add(Span<float> tensor);

  std::vector<Span<float>> tensors_;
  std::deque<std::size_t> order_;
};

struct BenchArguments {
  std::vector<std::string> cases;
  int runs = 0;  ///< This many are timed. With 0, the size of a case decides.
  bool own_buffers = false;
  bool json = false;
};

/// Lists the built-in models, whose gradients can be a case.
std::string model_names();

/// Every rank must call it. Throws UsageError.
void run_bench(Context& context, const BenchArguments& arguments);

}  // namespace roundel::tool
