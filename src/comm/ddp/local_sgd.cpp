#include "roundel/local_sgd.hpp"

#include <fmt/core.h>

#include <set>
#include <utility>

namespace roundel {

LocalSgd::LocalSgd(Context& context, std::vector<Tensor> weights, int period,
                   std::int64_t steps_done)
    : context_(&context), weights_(std::move(weights)), period_(period), steps_done_(steps_done) {
  if (period < 1 || steps_done < 0) {
    throw UsageError(fmt::format(
        "local SGD needs a period of at least 1 and no negative count of steps, not {} and {}",
        period, steps_done));
  }
}

bool LocalSgd::step() {
  if (++steps_done_ % period_ != 0) return false;
  average();
  return true;
}

void LocalSgd::average() {
  Work work = context_->allreduce_group_async(weights_, Reduction::average, "weights of local SGD");
  std::set<Stream> streams;
  for (const Tensor& tensor : weights_) streams.insert(tensor.stream());
  for (Stream stream : streams) work.wait(stream);
}

}  // namespace roundel
