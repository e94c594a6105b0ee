#include "comm/collectives/across_nodes.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace roundel {
namespace {

std::size_t longest_of(const std::vector<Range>& shares) {
  return std::max_element(shares.begin(), shares.end(),
                          [](Range one, Range other) { return one.size() < other.size(); })
      ->size();
}

}  // namespace

AcrossNodes::AcrossNodes(Fabric& fabric)
    : fabric_(fabric), neighbours_(fabric.neighbourhood()), places_(neighbours_.size()) {
  if (fabric.lane() != nullptr) lane_.emplace(*fabric.lane());
}

void AcrossNodes::allreduce_in_place(const SharedMemory& buckets, Range bucket,
                                     const ReduceRule& rule, Scales scales) {
  const std::size_t step = neighbours_.staging_bytes();
  const auto produce = reducing([&](int rank) { return buckets.part(rank); }, rule, scales);
  const auto consume = [&](Range range, const std::byte* result) {
    for (int rank = 0; rank < neighbours_.size(); ++rank) {
      std::memcpy(buckets.part(rank) + range.begin, result, range.size());
    }
  };
  in_pipeline(
      divide_up(bucket.size(), step),
      [&](std::size_t index) {
        if (lane_) lane_->start_allreduce(lane_share(piece(bucket, step, index)), rule, produce);
      },
      [&](std::size_t) {
        if (lane_) lane_->finish(consume);
        barrier();  // After every chunk, so that no rank takes a long transfer for a dead
                    // neighbour.
      });
}

void AcrossNodes::allreduce(const Segments& tensors, const ReduceRule& rule, Scales scales) {
  const std::size_t step = neighbours_.staging_bytes();
  if (neighbours_.size() == 1) return lane_->allreduce(tensors, step, rule, scales);
  in_pipeline(
      divide_up(tensors.all().size(), step),
      [&](std::size_t index) {
        const Range chunk = piece(tensors.all(), step, index);
        const auto produce = publish(tensors, chunk, rule, scales);
        if (lane_) lane_->start_allreduce(lane_share({0, chunk.size()}), rule, produce);
      },
      [&](std::size_t index) { tensors.unpack(collect(), piece(tensors.all(), step, index)); });
}

void AcrossNodes::reduce_scatter(const std::byte* source, const std::vector<Range>& shares,
                                 std::byte* target, const ReduceRule& rule) {
  auto* const data = const_cast<std::byte*>(source);  // Segments has no read-only form.
  in_pipeline(
      divide_up(longest_of(shares), slice_bytes()),
      [&](std::size_t index) {
        const Slices chunk = slices(data, shares, index);
        const auto produce = neighbours_.size() == 1 ? produce_from(chunk.all, rule)
                                                     : publish(chunk.all, chunk.all.all(), rule);
        if (lane_) lane_->start_scatter(chunk.lane_parts, rule, produce);
      },
      [&](std::size_t index) {
        const auto keep = [&](Range range, const std::byte* result) {
          if (range.size() > 0) std::memcpy(target + index * slice_bytes(), result, range.size());
        };
        if (neighbours_.size() == 1) return lane_->finish(keep);
        const Range mine = slices(data, shares, index).mine;
        keep(mine, collect() + mine.begin);
      });
}

void AcrossNodes::allgather(std::byte* data, const std::vector<Range>& shares) {
  const bool alone = neighbours_.size() == 1;
  in_pipeline(
      divide_up(longest_of(shares), slice_bytes()),
      [&](std::size_t index) {
        const Slices chunk = slices(data, shares, index);
        if (alone) return lane_->start_gather(chunk.lane_parts, produce_from(chunk.all, {}));
        std::byte* const together = neighbours_.next_staging().of(0);
        chunk.all.pack(chunk.mine, together + chunk.mine.begin);
        barrier();
        if (!lane_) return;
        lane_->start_gather(chunk.lane_parts, [&](Range range, std::byte* result, Form) {
          std::memcpy(result, together + range.begin, range.size());
        });
      },
      [&](std::size_t index) {
        const Segments chunk = slices(data, shares, index).all;
        if (!alone) return chunk.unpack(collect(), chunk.all());
        lane_->finish([&](Range range, const std::byte* result) { chunk.unpack(result, range); });
      });
}

std::size_t AcrossNodes::slice_bytes() const {
  return neighbours_.staging_bytes() / fabric_.job().size() / cache_line * cache_line;
}

AcrossNodes::Slices AcrossNodes::slices(std::byte* data, const std::vector<Range>& shares,
                                        std::size_t index) const {
  Slices chunk;
  for (const std::vector<int>& ranks : fabric_.members()) {
    const std::size_t first = chunk.all.all().end;
    for (const int rank : ranks) {
      const Range slice = piece(shares[rank], slice_bytes(), index);
      const std::size_t begin = chunk.all.all().end;
      if (rank == fabric_.job().rank()) chunk.mine = {begin, begin + slice.size()};
      chunk.all.add(data + slice.begin, slice.size());
    }
    chunk.lane_parts.push_back(lane_share({first, chunk.all.all().end}));
  }
  return chunk;
}

LanePipeline::Produce AcrossNodes::reducing(std::function<std::byte*(int)> base,
                                            const ReduceRule& rule, Scales scales) {
  return [this, base = std::move(base), rule, scales](Range range, std::byte* terms, Form form) {
    for (int rank = 0; rank < neighbours_.size(); ++rank) places_[rank] = base(rank) + range.begin;
    reduce_scaled(rule, range.size() / size_of(rule.type), places_, scales, {&terms, 1}, form);
  };
}

LanePipeline::Produce AcrossNodes::publish(const Segments& tensors, Range chunk,
                                           const ReduceRule& rule, Scales scales) {
  const Staging staging = neighbours_.next_staging();
  tensors.pack(chunk, staging.of(neighbours_.rank()));
  barrier();
  return reducing([staging](int rank) { return staging.of(rank); }, rule, scales);
}

const std::byte* AcrossNodes::collect() {
  std::byte* const together = neighbours_.next_staging().of(0);
  if (lane_) {
    lane_->finish([&](Range range, const std::byte* result) {
      std::memcpy(together + range.begin, result, range.size());
    });
  }
  barrier();
  return together;
}

void AcrossNodes::barrier() {
  if (!lane_) return neighbours_.barrier();
  neighbours_.barrier([this] { lane_->keep_moving(); });
}

}  // namespace roundel
