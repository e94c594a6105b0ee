// Adasum (Maleki et al. 2021) on any device. Ranks are combined in pairs, 0 with 1 and 2 with 3,
// then the pairs in pairs, and so on; a rank without a partner moves up as it is. Each tensor has
// coefficients of its own, and 16-bit floats are combined as float32.
//
// Each rank receives one slice of every rank's tensors and climbs the whole tree on that. The dot
// products of each level are summed over the slices, and at the end the slices are gathered. So a
// rank sends as much as in an allreduce, whatever the number of ranks.
#include <algorithm>

#include "comm/ddp/hooks/comm_hook.hpp"

namespace roundel {
namespace {

/// This rank's slice of all ranks' tensors.
struct AdasumSlices {
  std::byte* of_ranks;       ///< The ranks' slices lie one after another.
  std::size_t bytes;         ///< The size of one slice.
  std::vector<Range> parts;  ///< Each tensor's range within a slice; many are empty.
};

/// Combines the slices that are `gap` ranks apart.
template <class T>
void combine_level(Collectives& collectives, const AdasumSlices& slices, int ranks, int gap) {
  Device& device = collectives.device();
  const std::size_t pairs = (ranks + gap - 1) / (2 * gap);
  const std::size_t bytes = pairs * slices.parts.size() * pair_products * sizeof(double);
  const Allocation memory = collectives.scratch(
      bytes + partial_sum_count(device, slices.bytes / sizeof(T)) * pair_products * sizeof(double));
  auto* const terms = reinterpret_cast<double*>(memory.get() + bytes);
  const auto for_each_part = [&](auto visit) {
    auto* products = reinterpret_cast<double*>(memory.get());
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      for (const Range part : slices.parts) {
        std::byte* first = slices.of_ranks + pair * 2 * gap * slices.bytes + part.begin;
        if (part.size() > 0) {
          visit(reinterpret_cast<T*>(first), reinterpret_cast<T*>(first + gap * slices.bytes),
                part.size() / sizeof(T), products);
        }
        products += pair_products;
      }
    }
  };

  device.fill(memory.get(), bytes, 0, device.stream());
  for_each_part([&](T* first, T* second, std::size_t count, double* products) {
    const std::size_t parts = partial_sum_count(device, count);
    launch_kernel(device, PairParts<T>{first, second, count, terms, parts});
    launch_kernel(device, SumParts<double>{terms, products, pair_products, parts});
  });
  Segments sums;
  sums.add(memory.get(), bytes);
  collectives.allreduce(sums, {DataType::float64, Reduction::sum, 1});
  for_each_part([&](T* first, T* second, std::size_t count, const double* products) {
    launch_kernel(device, CombinePair<T>{first, second, count, products});
  });
}

class AdasumHook final : public CommHook {
  void run(const HookCall& call) override {
    Collectives& collectives = call.collectives;
    const int ranks = call.size();
    const DataType type = call.plan.rule.type;
    const DataType wide = wide_type(type);
    std::size_t bytes = 0;
    for (const Conversion& tensor : call.tensors) bytes += tensor.count * size_of(wide);
    if (bytes == 0) return;
    const std::vector<Range> shards = shards_of(bytes, ranks);
    const Range mine = shards[call.rank()];
    const Allocation packed = collectives.scratch(bytes);
    const Allocation received = collectives.scratch(ranks * mine.size());

    AdasumSlices slices{received.get(), mine.size(), {}};
    std::vector<Conversion> packing;
    std::vector<Conversion> unpacking;
    std::size_t offset = 0;
    const auto in_my_slice = [&] { return std::clamp(offset, mine.begin, mine.end) - mine.begin; };
    for (const Conversion& tensor : call.tensors) {
      packing.push_back({tensor.source, packed.get() + offset, tensor.count, tensor.scale});
      unpacking.push_back(
          {packed.get() + offset, tensor.target, tensor.count, call.plan.postscale});
      const std::size_t begin = in_my_slice();
      offset += tensor.count * size_of(wide);
      slices.parts.push_back({begin, in_my_slice()});
    }
    std::vector<Range> slots(ranks);
    for (int other = 0; other < ranks; ++other) {
      slots[other] = {other * mine.size(), (other + 1) * mine.size()};
    }

    convert(collectives.device(), packing, type, wide, 1);
    collectives.alltoallv({packed.get(), shards, received.get(), slots, shards[0].size()});
    for (int gap = 1; gap < ranks; gap *= 2) {
      (wide == DataType::float32 ? combine_level<float>
                                 : combine_level<double>)(collectives, slices, ranks, gap);
    }
    collectives.alltoallv({received.get(), std::vector(ranks, slots[0]), packed.get(), shards,
                           shards[0].size(), true});
    convert(collectives.device(), unpacking, wide, type, 1);
  }
};

}  // namespace

HookPointer make_adasum_hook() { return std::make_shared<AdasumHook>(); }

}  // namespace roundel
