#include "comm/protocol/bucket_plan.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace roundel::protocol {
namespace {

/// A tiny threshold must not split a tensor into more buckets than the response cache can hold.
constexpr std::size_t min_split_bytes = std::size_t{1} << 20;

void add_split_tensor(BucketPlan& plan, Range bytes, DataType type, std::size_t tensor,
                      std::size_t threshold) {
  const std::size_t max_bytes = std::max(threshold, min_split_bytes) / cache_line * cache_line;
  const int parts = threshold == 0 ? 1 : static_cast<int>(divide_up(bytes.size(), max_bytes));
  for (int part = 0; part < parts; ++part) {
    plan.buckets.push_back({shard_of(bytes, parts, part), type, {tensor}});
  }
}

}  // namespace

BucketPlan plan_buckets(std::span<const Request> tensors, std::size_t threshold) {
  std::map<std::tuple<DataType, Kind, Reduction, Compression>, std::vector<std::size_t>> alike;
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const Signature& own = tensors[tensor].signature;
    alike[{own.type, own.kind, own.reduction, own.compression}].push_back(tensor);
  }

  BucketPlan plan;
  plan.offsets.resize(tensors.size());
  for (const auto& [key, members] : alike) {
    const Signature& common = tensors[members.front()].signature;
    std::size_t limit = std::min(threshold, front_bucket_bytes);
    std::size_t room = 0;  // The bytes that the last bucket can still take.
    for (const std::size_t tensor : members) {
      const std::size_t size = round_up(tensors[tensor].signature.bytes(), gradient_alignment);
      const Range bytes{plan.bytes, plan.bytes + size};
      plan.offsets[tensor] = bytes.begin;
      plan.bytes = bytes.end;
      if (size == 0) continue;
      if (size <= room) {
        plan.buckets.back().bytes.end = bytes.end;
        plan.buckets.back().tensors.push_back(tensor);
        room -= size;
        continue;
      }
      if (size > threshold && !common.needs_whole_tensors()) {
        add_split_tensor(plan, bytes, common.type, tensor, threshold);
        room = 0;
      } else {
        plan.buckets.push_back({bytes, common.type, {tensor}});
        room = limit - std::min(size, limit);
      }
      limit = threshold;
    }
  }
  return plan;
}

}  // namespace roundel::protocol
