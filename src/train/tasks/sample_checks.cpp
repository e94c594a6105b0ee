#include "train/tasks/sample_checks.hpp"

#include <fmt/core.h>

#include "nn/graph/packing.hpp"

namespace roundel::train {

void check_samples(const data::Dataset& dataset, const Settings& settings, int rank, int ranks) {
  const bool holds_tokens = dataset.type() == nn::SampleType::token;
  if (holds_tokens != settings.graph.has_sequences()) {
    throw data::InputError(
        dataset.source(),
        fmt::format(fmt::runtime(holds_tokens ? "holds tokens, which {} does not read"
                                              : "does not hold tokens, which {} reads"),
                    settings.model));
  }
  if (!holds_tokens) return;
  const nn::Extent extent = dataset.extent();
  if (extent != nn::Extent{1, 2, extent.width}) {
    throw data::InputError(
        dataset.source(),
        fmt::format("its samples are {}, but tokens must be 1x2xN: a question and its answer",
                    describe(extent)));
  }
  const nn::TokenLimits limits(settings.graph);
  std::vector<std::int32_t> tokens(extent.count());
  const data::Range share = data::Range{0, dataset.size()}.part(rank, ranks);
  for (std::int64_t sample = share.begin; sample < share.begin + share.size; ++sample) {
    try {
      dataset.read(sample, reinterpret_cast<std::byte*>(tokens.data()));
    } catch (const data::CorruptSample&) {
      continue;  // Training reports the sample when its turn comes.
    }
    if (const std::string fault = limits.fault_in(tokens.data()); !fault.empty()) {
      throw data::InputError(dataset.source(), fmt::format("sample {} {}", sample, fault));
    }
  }
}

}  // namespace roundel::train
