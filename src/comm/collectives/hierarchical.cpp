#include "comm/collectives/hierarchical.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "runtime/host_device.hpp"

namespace roundel {
namespace {

/// Returns whether some shard has more than twice the mean size.
bool is_lopsided(const std::vector<Range>& shards) {
  const std::size_t longest = std::ranges::max(shards, {}, &Range::size).size();
  return longest * shards.size() > 2 * shards.back().end;
}

}  // namespace

// A rank's slice travels on the rail of its local rank, so each rail's part of a chunk is one run.
HierarchicalCollectives::HierarchicalCollectives(CommHierarchy& hierarchy)
    : hierarchy_(hierarchy),
      local_(hierarchy.local()),
      cross_(hierarchy),
      slices_(cross_.depth()),
      copies_(local_.size()) {
  const int groups = hierarchy.cross_size();
  std::vector<int> group_of_share(groups);
  for (int group = 0; group < groups; ++group) group_of_share[share_index(groups, group)] = group;
  for (int rail = 0; rail < hierarchy.rail_count(); ++rail) {
    for (int share = 0; share < groups; ++share) {
      const std::vector<int>& ranks = hierarchy.local_groups()[group_of_share[share]];
      for (std::size_t local = rail; local < ranks.size(); local += hierarchy.rail_count()) {
        order_.push_back(ranks[local]);
        routes_.push_back({rail, share});
      }
    }
  }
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
  cross_.run(
      divide_up(bucket.size(), step),
      [&](std::size_t index) {
        cross_.start({Pattern::allreduce, rule}, chunk_of(bucket, step, index), produce);
      },
      [&](std::size_t) {
        cross_.finish(consume);
        // A barrier after every chunk keeps a long transfer from looking like a dead rank.
        barrier();
      });
}

// The tensors are private, so each chunk enters and leaves through the staging buffers, unless this
// rank is alone in its group.
void HierarchicalCollectives::allreduce(const Segments& tensors, const ReduceRule& rule,
                                        Scales scales) {
  const std::size_t step = local_.staging_bytes();
  const bool alone = local_.size() == 1;
  cross_.run(
      divide_up(tensors.all().size(), step),
      [&](std::size_t index) {
        const Range chunk = chunk_of(tensors.all(), step, index);
        const CrossNodeOp op{Pattern::allreduce, rule};
        if (alone) return cross_.start(op, chunk, produce_from(tensors, rule, scales));
        cross_.start(op, Range{0, chunk.size()}, stage_chunk(tensors, chunk, rule, scales));
      },
      [&](std::size_t index) {
        if (alone) return cross_.finish(consume_into(tensors));
        tensors.unpack(finish_chunk(), chunk_of(tensors.all(), step, index));
      });
}

void HierarchicalCollectives::broadcast(const Segments& tensors, int root) {
  const std::size_t step = local_.staging_bytes();
  const bool alone = local_.size() == 1;
  const bool is_root = hierarchy_.global().rank() == root;
  const CrossNodeOp op{Pattern::broadcast, {}, hierarchy_.cross_rank_of(root)};
  cross_.run(
      divide_up(tensors.all().size(), step),
      [&](std::size_t index) {
        const Range chunk = chunk_of(tensors.all(), step, index);
        if (alone) return cross_.start(op, chunk, produce_from(tensors));
        cross_.start(op, Range{0, chunk.size()}, share_chunk([&](std::byte* shared) {
                       if (is_root) tensors.pack(chunk, shared);
                     }));
      },
      [&](std::size_t index) {
        // The root's tensors are only read.
        const Segments none;
        const Segments& targets = is_root ? none : tensors;
        if (alone) {
          cross_.finish(consume_into(targets));
        } else {
          targets.unpack(finish_chunk(), chunk_of(tensors.all(), step, index));
        }
        keep_pace(index);
      });
}

void HierarchicalCollectives::reduce_scatter(const std::byte* source,
                                             const std::vector<Range>& shards, std::byte* target,
                                             const ReduceRule& rule) {
  // Segments has no read-only form.
  exchange_shards({Pattern::reduce_scatter, rule}, const_cast<std::byte*>(source), shards, target);
}

void HierarchicalCollectives::alltoallv(const AlltoallvArgs& args) {
  const int me = hierarchy_.global().rank();
  if (args.same_to_all) {
    return exchange_shards({Pattern::allgather}, args.target, args.incoming,
                           args.target + args.incoming[me].begin);
  }
  if (!args.rooted) return exchange_with_each_rank(args);
  const auto& [root, is_gather, blocks] = *args.rooted;
  auto* const source = const_cast<std::byte*>(args.source);
  std::byte* const whole = is_gather ? args.target : source;
  exchange_shards(
      {is_gather ? Pattern::gather : Pattern::scatter, {}, hierarchy_.cross_rank_of(root)},
      me == root ? whole : nullptr, blocks,
      is_gather ? source + args.outgoing[root].begin : args.target + args.incoming[root].begin);
}

// Reduce-scatter and scatter are the first half of an allreduce, and allgather and gather are the
// second. A group's slices pass through shared memory, so each byte reaches a group only once.
void HierarchicalCollectives::exchange_shards(const CrossNodeOp& op, std::byte* whole,
                                              const std::vector<Range>& shards, std::byte* mine) {
  const bool sums = op.pattern == Pattern::reduce_scatter;
  const bool scatters = sums || op.pattern == Pattern::scatter;
  const bool all_take_part = (sums || op.pattern == Pattern::allgather) && !is_lopsided(shards);
  const bool alone = local_.size() == 1;
  const ShardSlicer slicer(shards, order_, local_.staging_bytes());

  const auto producer = [&](const Slices& chunk) -> CrossNodePipeline::Produce {
    if (scatters && alone) return produce_from(chunk.all, op.rule);
    if (sums) return stage_chunk(chunk.all, chunk.all.all(), op.rule);
    const auto copy_mine = [&chunk, mine](std::byte* target) {
      HostDevice().copy(target, mine + chunk.offset, chunk.mine.size(), nullptr);
    };
    if (alone) return [copy_mine](Range, std::byte* target, Form) { copy_mine(target); };
    return share_chunk([&](std::byte* shared) {
      scatters ? chunk.all.pack(chunk.all.all(), shared) : copy_mine(shared + chunk.mine.begin);
    });
  };
  const auto finish = [&](const Slices& chunk) {
    const auto keep_mine = [&](Range range, const std::byte* result) {
      HostDevice().copy(mine + chunk.offset, result, range.size(), nullptr);
    };
    if (alone) return scatters ? cross_.finish(keep_mine) : cross_.finish(consume_into(chunk.all));
    const std::byte* const shared = finish_chunk();
    scatters ? keep_mine(chunk.mine, shared + chunk.mine.begin)
             : chunk.all.unpack(shared, chunk.all.all());
  };
  cross_.run(
      slicer.chunks(),
      [&](std::size_t index) {
        Slices& chunk = slices_[index % slices_.size()];
        cut_slices(slicer, index, whole, shards[hierarchy_.global().rank()], chunk);
        cross_.start(op, chunk.parts, producer(chunk));
      },
      [&](std::size_t index) {
        finish(slices_[index % slices_.size()]);
        if (!all_take_part) keep_pace(index);
      });
}

void HierarchicalCollectives::cut_slices(const ShardSlicer& slicer, std::size_t index,
                                         std::byte* whole, Range own_shard, Slices& chunk) const {
  chunk.all.clear();
  chunk.mine = {};
  chunk.offset = 0;
  chunk.parts.resize(hierarchy_.rails().size());
  for (RailPart& part : chunk.parts) {
    part.range = {};
    part.offsets.assign(hierarchy_.cross_size() + 1, 0);
  }
  Range placed;
  slicer.for_each(index, [&](std::size_t place, Range slice) {
    placed = {placed.end, placed.end + slice.size()};
    if (whole != nullptr) chunk.all.add(whole + slice.begin, slice.size());
    if (order_[place] == hierarchy_.global().rank()) {
      chunk.mine = placed;
      chunk.offset = slice.begin - own_shard.begin;
    }
    const Route route = routes_[place];
    if (hierarchy_.local_rank_on(route.rail) != local_.rank()) return;
    RailPart& part = chunk.parts[route.rail / local_.size()];
    part.range = {part.range.size() > 0 ? part.range.begin : placed.begin, placed.end};
    part.offsets[route.share + 1] += slice.size();
  });
  for (RailPart& part : chunk.parts) {
    std::partial_sum(part.offsets.begin(), part.offsets.end(), part.offsets.begin());
  }
}

// All-to-all has nothing to combine, so it ignores the hierarchy: every pair of ranks exchanges MPI
// messages, in steps that bound the memory in use.
void HierarchicalCollectives::exchange_with_each_rank(const AlltoallvArgs& args) {
  constexpr std::size_t bytes_in_flight = std::size_t{8} << 20;
  const Communicator& global = hierarchy_.global();
  const int slots = args.pairwise ? 1 : global.size();
  const std::size_t slot = std::min(args.longest, divide_up(bytes_in_flight, slots));
  if (slot == 0) return;
  if (messages_->size() < 2 * slot * slots) messages_->resize(2 * slot * slots);
  const auto send_slot = [&](int peer) { return messages_->data() + slot * 2 * (peer % slots); };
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

// Eager messages would otherwise pile up in the receivers' memory, and a rank that has finished
// early would take the busy ones for dead. The others need nothing more from this rank to finish
// the same chunk, so the barrier cannot deadlock with the chunks in flight.
void HierarchicalCollectives::keep_pace(std::size_t index) {
  constexpr std::size_t chunks_between_barriers = 8;
  if ((index + 1) % chunks_between_barriers == 0) hierarchy_.barrier();
}

CrossNodePipeline::Produce HierarchicalCollectives::share_chunk(
    const std::function<void(std::byte*)>& fill) {
  std::byte* const shared = local_.next_staging().of(0);
  fill(shared);
  barrier();
  return [shared](Range range, std::byte* target, Form) {
    std::memcpy(target, shared + range.begin, range.size());
  };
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
  cross_.finish([&](Range range, const std::byte* result) {
    std::memcpy(shared + range.begin, result, range.size());
  });
  barrier();
  return shared;
}

void HierarchicalCollectives::barrier() {
  if (hierarchy_.rails().empty()) return local_.barrier();
  local_.barrier([this] { cross_.progress(); });
}

}  // namespace roundel
