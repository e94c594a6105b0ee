#include "comm/collectives/nccl_collectives.hpp"

#include <algorithm>

namespace roundel {
namespace {

bool equally_long(const std::vector<Range>& ranges) {
  return std::all_of(ranges.begin(), ranges.end(),
                     [&](Range range) { return range.size() == ranges[0].size(); });
}

}  // namespace

void NcclCollectives::allreduce(const Segments& tensors, const ReduceRule& rule) {
  tensors.for_each(tensors.all(), [&](std::byte* data, Range part) {
    spreading_nans(data, part.size(), rule, [&](const ReduceRule& sent) {
      group_->allreduce(data, part.size() / size_of(sent.type), sent.type, sent.reduction);
      settle();
    });
  });
}

void NcclCollectives::reduce_scatter(const std::byte* source, const std::vector<Range>& shares,
                                     std::byte* target, const ReduceRule& rule) {
  const std::size_t width = size_of(rule.type);
  if (shares[0].size() == 0) return;
  if (needs_keys(rule)) {
    const Allocation keys = scratch(shares.back().end);
    reduce_scatter(keys.get(), shares, target,
                   to_keys(source, keys.get(), shares.back().end, rule));
    return from_keys(target, shares[fabric_.job().rank()].size(), rule);
  }
  if (equally_long(shares)) {
    group_->reduce_scatter(source, target, shares[0].size() / width, rule.type, rule.reduction);
  } else {
    std::vector<DeviceGroup::Rooted> parts;
    parts.reserve(shares.size());
    for (int rank = 0; rank < fabric_.job().size(); ++rank) {
      parts.push_back({source + shares[rank].begin, target, shares[rank].size() / width, rank});
    }
    group_->reduce(parts, rule.type, rule.reduction);
  }
  settle();
}

void NcclCollectives::broadcast(const Segments& tensors, int root) {
  std::vector<DeviceGroup::Rooted> parts;
  tensors.for_each(tensors.all(), [&](std::byte* data, Range part) {
    parts.push_back({data, data, part.size(), root});
  });
  group_->broadcast(parts);
  settle();
}

void NcclCollectives::exchange(const Parcels& parcels) {
  const int me = fabric_.job().rank();
  const std::byte* mine = parcels.source + parcels.outgoing[me].begin;
  if (parcels.longest == 0) return;
  if (!parcels.same_to_all) {
    device_.copy(parcels.target + parcels.incoming[me].begin, mine, parcels.incoming[me].size(),
                 device_.stream());
    group_->exchange(parcels);
  } else if (equally_long(parcels.incoming)) {
    group_->allgather(mine, parcels.target, parcels.incoming[me].size());
  } else {
    std::vector<DeviceGroup::Rooted> parts;
    for (int rank = 0; rank < fabric_.job().size(); ++rank) {
      const Range part = parcels.incoming[rank];
      parts.push_back({mine, parcels.target + part.begin, part.size(), rank});
    }
    group_->broadcast(parts);
  }
  settle();
}

}  // namespace roundel
