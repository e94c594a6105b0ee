// Local SGD: each rank updates its own weights, and every few steps all ranks average them.
#pragma once

#include <cstdint>
#include <vector>

#include "roundel/context.hpp"
#include "roundel/export.hpp"
#include "roundel/tensor.hpp"

namespace roundel {

/// Every rank makes the same calls, from one thread at a time.
class ROUNDEL_API LocalSgd {
 public:
  /// The context and the weights, which are floats of one type, must outlive this. A run that
  /// resumes passes its `steps_done`, and restores each rank's own weights.
  LocalSgd(Context& context, std::vector<Tensor> weights, int period, std::int64_t steps_done = 0);

  /// Call it after each update. Averages after every `period` steps, and returns whether it did.
  bool step();
  /// Averages at once, say before validating, and leaves the count of steps alone. For device
  /// tensors the host does not wait, but later work on their streams does.
  void average();
  std::int64_t steps_done() const { return steps_done_; }

 private:
  Context* context_;
  std::vector<Tensor> weights_;
  int period_;
  std::int64_t steps_done_;
};

}  // namespace roundel
