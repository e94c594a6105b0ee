#include "comm/collectives/hierarchical.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/host_device.hpp"

namespace roundel {
namespace {

std::size_t max_size(const std::vector<Range>& shards) {
  return std::ranges::max(shards, {}, &Range::size).size();
}

}  // namespace

HierarchicalCollectives::HierarchicalCollectives(CommHierarchy& hierarchy)
    : hierarchy_(hierarchy), local_(hierarchy.local()), copies_(local_.size()) {
  if (hierarchy.cross() != nullptr) cross_.emplace(*hierarchy.cross());
}

// The buckets are shared, so the first phase reads them where they lie and the last one writes the
// result straight into all of them.
void HierarchicalCollectives::allreduce_in_place(const SharedMemory& buckets, Range bucket,
                                                 const ReduceRule& rule, Scales scales) {
  const std::size_t step = local_.staging_bytes();
  const auto produce = local_reducer([&](int rank) { return buckets.part(rank); }, rule, scales);
  const auto consume = [&](Range range, const std::byte* result) {
    for (int rank = 0; rank < local_.size(); ++rank) {
      std::memcpy(buckets.part(rank) + range.begin, result, range.size());
    }
  };
  run_pipelined(
      divide_up(bucket.size(), step),
      [&](std::size_t index) {
        if (cross_) cross_->start_allreduce(my_shard(chunk_of(bucket, step, index)), rule, produce);
      },
      [&](std::size_t) {
        if (cross_) cross_->finish(consume);
        // A barrier after every chunk keeps a long transfer from looking like a dead rank.
        barrier();
      });
}

// The tensors are private, so each chunk enters and leaves through the staging buffers.
void HierarchicalCollectives::allreduce(const Segments& tensors, const ReduceRule& rule,
                                        Scales scales) {
  const std::size_t step = local_.staging_bytes();
  if (local_.size() == 1) return cross_->allreduce(tensors, step, rule, scales);
  run_pipelined(
      divide_up(tensors.all().size(), step),
      [&](std::size_t index) {
        const Range chunk = chunk_of(tensors.all(), step, index);
        const auto produce = stage_chunk(tensors, chunk, rule, scales);
        if (cross_) cross_->start_allreduce(my_shard({0, chunk.size()}), rule, produce);
      },
      [&](std::size_t index) {
        tensors.unpack(finish_chunk(), chunk_of(tensors.all(), step, index));
      });
}

// Reduce-scatter is the first half of the allreduce. A chunk holds one slice of every rank's shard,
// so that all links are busy at once, and each group receives only the slices of its own ranks.
void HierarchicalCollectives::reduce_scatter(const std::byte* source,
                                             const std::vector<Range>& shards, std::byte* target,
                                             const ReduceRule& rule) {
  auto* const data = const_cast<std::byte*>(source);  // Segments has no read-only form.
  run_pipelined(
      divide_up(max_size(shards), slice_bytes()),
      [&](std::size_t index) {
        const Slices chunk = slices(data, shards, index);
        const auto produce = local_.size() == 1 ? produce_from(chunk.all, rule)
                                                : stage_chunk(chunk.all, chunk.all.all(), rule);
        if (cross_) cross_->start_reduce_scatter(chunk.cross_parts, rule, produce);
      },
      [&](std::size_t index) {
        const auto keep = [&](Range range, const std::byte* result) {
          if (range.size() > 0) std::memcpy(target + index * slice_bytes(), result, range.size());
        };
        if (local_.size() == 1) return cross_->finish(keep);
        const Range mine = slices(data, shards, index).mine;
        keep(mine, finish_chunk() + mine.begin);
      });
}

// Allgather is the second half. The local ranks put their slices side by side in shared memory, and
// from there each byte crosses to each other group once.
void HierarchicalCollectives::allgather(std::byte* data, const std::vector<Range>& shards) {
  const bool alone = local_.size() == 1;
  run_pipelined(
      divide_up(max_size(shards), slice_bytes()),
      [&](std::size_t index) {
        const Slices chunk = slices(data, shards, index);
        if (alone) return cross_->start_allgather(chunk.cross_parts, produce_from(chunk.all, {}));
        std::byte* const shared = local_.next_staging().of(0);
        chunk.all.pack(chunk.mine, shared + chunk.mine.begin);
        barrier();
        if (!cross_) return;
        cross_->start_allgather(chunk.cross_parts, [&](Range range, std::byte* result, Form) {
          std::memcpy(result, shared + range.begin, range.size());
        });
      },
      [&](std::size_t index) {
        const Segments chunk = slices(data, shards, index).all;
        if (!alone) return chunk.unpack(finish_chunk(), chunk.all());
        cross_->finish([&](Range range, const std::byte* result) { chunk.unpack(result, range); });
      });
}

// All-to-all has nothing to combine, so it ignores the hierarchy: every pair of ranks exchanges MPI
// messages, in steps that bound the memory in use.
void HierarchicalCollectives::alltoallv(const AlltoallvArgs& args) {
  constexpr std::size_t bytes_in_flight = std::size_t{8} << 20;
  const Communicator& global = hierarchy_.global();
  const std::size_t slot = std::min(args.longest, divide_up(bytes_in_flight, global.size()));
  if (slot == 0) return;
  if (messages_->size() < 2 * slot * global.size()) messages_->resize(2 * slot * global.size());
  const auto send_slot = [&](int peer) { return messages_->data() + slot * 2 * peer; };
  const auto receive_slot = [&](int peer) { return send_slot(peer) + slot; };

  Requests requests(global.wait_policy(), messages_);
  for (std::size_t step = 0; step < divide_up(args.longest, slot); ++step) {
    for (int distance = 1; distance < global.size(); ++distance) {
      const int peer = (global.rank() + distance) % global.size();
      const Range part = chunk_of(args.outgoing[peer], slot, step);
      HostDevice().copy(send_slot(peer), args.source + part.begin, part.size(), nullptr);
      global.isendrecv_eager(peer, {send_slot(peer), part.size()},
                             {receive_slot(peer), chunk_of(args.incoming[peer], slot, step).size()},
                             requests);
    }
    requests.wait();
    for (int peer = 0; peer < global.size(); ++peer) {
      if (peer == global.rank()) continue;
      const Range part = chunk_of(args.incoming[peer], slot, step);
      HostDevice().copy(args.target + part.begin, receive_slot(peer), part.size(), nullptr);
    }
    // Without a barrier, a rank with little to move would take the busy ones for dead.
    if (args.longest > slot) hierarchy_.barrier();
  }
}

std::size_t HierarchicalCollectives::slice_bytes() const {
  return local_.staging_bytes() / hierarchy_.global().size() / cache_line * cache_line;
}

HierarchicalCollectives::Slices HierarchicalCollectives::slices(std::byte* data,
                                                                const std::vector<Range>& shards,
                                                                std::size_t index) const {
  Slices chunk;
  for (const std::vector<int>& ranks : hierarchy_.local_groups()) {
    const std::size_t first = chunk.all.all().end;
    for (const int rank : ranks) {
      const Range slice = chunk_of(shards[rank], slice_bytes(), index);
      const std::size_t begin = chunk.all.all().end;
      if (rank == hierarchy_.global().rank()) chunk.mine = {begin, begin + slice.size()};
      chunk.all.add(data + slice.begin, slice.size());
    }
    chunk.cross_parts.push_back(my_shard({first, chunk.all.all().end}));
  }
  return chunk;
}

CrossNodePipeline::Produce HierarchicalCollectives::local_reducer(
    std::function<std::byte*(int)> base, const ReduceRule& rule, Scales scales) {
  return [this, base = std::move(base), rule, scales](Range range, std::byte* terms, Form form) {
    for (int rank = 0; rank < local_.size(); ++rank) copies_[rank] = base(rank) + range.begin;
    reduce_scaled(rule, range.size() / size_of(rule.type), copies_, scales, {&terms, 1}, form);
  };
}

CrossNodePipeline::Produce HierarchicalCollectives::stage_chunk(const Segments& tensors,
                                                                Range chunk, const ReduceRule& rule,
                                                                Scales scales) {
  const Staging staging = local_.next_staging();
  tensors.pack(chunk, staging.of(local_.rank()));
  barrier();
  return local_reducer([staging](int rank) { return staging.of(rank); }, rule, scales);
}

const std::byte* HierarchicalCollectives::finish_chunk() {
  std::byte* const shared = local_.next_staging().of(0);
  if (cross_) {
    cross_->finish([&](Range range, const std::byte* result) {
      std::memcpy(shared + range.begin, result, range.size());
    });
  }
  barrier();
  return shared;
}

void HierarchicalCollectives::barrier() {
  if (!cross_) return local_.barrier();
  local_.barrier([this] { cross_->progress(); });
}

}  // namespace roundel
