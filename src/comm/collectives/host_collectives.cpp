#include "comm/collectives/host_collectives.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace roundel {

HostCollectives::HostCollectives(CommHierarchy& hierarchy, const Log& log)
    : hierarchy_(hierarchy), log_(log), intra_node_(hierarchy.local()), hierarchical_(hierarchy) {}

BucketMemory HostCollectives::allocate_buckets(std::size_t bytes) {
  LocalCommunicator& local = hierarchy_.local();
  if (local.size() > 1) {
    auto [shared, failure] = SharedMemory::create(local.members(), bytes);
    if (shared) return {Allocation(shared, shared->part(local.rank())), shared};
    if (local.rank() == 0 && !std::exchange(warned_of_copies_, true)) {
      log_.write(LogLevel::warning,
                 "the gradients do not fit in shared memory (" + failure +
                     "), so they are copied at each step, which is slower. In a container, "
                     "enlarge /dev/shm (Docker: --shm-size).");
    }
  }
  Allocation memory = host_.allocate(bytes);
  host_.fill(memory.get(), bytes, 0, nullptr);
  return {std::move(memory), nullptr};
}

std::span<std::byte> HostCollectives::fusion_buffer() {
  // On one node it should stay in cache, and between nodes it should fill the pipeline.
  const std::size_t bytes = std::size_t{hierarchy_.cross_size() == 1 ? 2U : 32U} << 20;
  if (!fusion_buffer_) fusion_buffer_ = host_.allocate(bytes);
  return {fusion_buffer_.get(), bytes};
}

Allocation HostCollectives::scratch(std::size_t bytes) {
  // Blocks are pooled because fresh pages are slow. The pool never shrinks, so large ones are not.
  constexpr std::size_t max_pooled = std::size_t{64} << 20;
  if (bytes > max_pooled) return host_.allocate(bytes);
  for (auto block = scratch_pool_.lower_bound(bytes); block != scratch_pool_.end(); ++block) {
    if (block->second.use_count() == 1) return block->second;
  }
  // Rounding up keeps sizes that creep upwards from leaving a trail of blocks.
  const std::size_t size = std::bit_ceil(std::max<std::size_t>(bytes, 1 << 20));
  return scratch_pool_.emplace(size, host_.allocate(size))->second;
}

void HostCollectives::allreduce_bucket(const BucketMemory& memory, Range bucket,
                                       const ReduceRule& rule, std::optional<double> scale) {
  const Scales scales = gather_local_scales(scale);
  std::byte* const mine = memory.mine.get() + bucket.begin;
  if (is_shared_by_all(memory)) {
    intra_node_.allreduce_in_place(*memory.shared, bucket, rule, scales);
  } else if (memory.shared) {
    hierarchical_.allreduce_in_place(*memory.shared, bucket, rule, scales);
  } else if (hierarchy_.cross_size() > 1) {
    buffer_.clear();
    buffer_.add(mine, bucket.size());
    hierarchical_.allreduce(buffer_, rule, scales);
  } else if (scale) {  // This is the job's only rank.
    const Conversion scaling{mine, mine, bucket.size() / size_of(rule.type), *scale};
    convert(host_, {&scaling, 1}, rule.type, rule.type, 1);
  } else {
    allreduce_buffer({mine, bucket.size()}, rule);
  }
}

Scales HostCollectives::gather_local_scales(std::optional<double> mine) {
  if (!mine) return {};
  LocalCommunicator& local = hierarchy_.local();
  scales_.assign(local.size(), *mine);
  if (local.size() == 1) return scales_;
  const LocalCommunicator::Staging staging = local.next_staging();
  std::memcpy(staging.of(local.rank()), &*mine, sizeof(double));
  local.barrier();
  for (int rank = 0; rank < local.size(); ++rank) {
    std::memcpy(&scales_[rank], staging.of(rank), sizeof(double));
  }
  return scales_;
}

void HostCollectives::allreduce(const Segments& tensors, const ReduceRule& rule) {
  if (hierarchy_.global().size() == 1) return;
  if (hierarchy_.cross_size() == 1) {
    intra_node_.allreduce(tensors, rule);
  } else {
    hierarchical_.allreduce(tensors, rule);
  }
}

void HostCollectives::allreduce_buffer(std::span<std::byte> buffer, const ReduceRule& rule) {
  buffer_.clear();
  buffer_.add(buffer.data(), buffer.size());
  allreduce(buffer_, rule);
}

// In one local group, reduce-scatter is an all-to-all followed by a sum: each rank receives its
// shard of every rank's tensor, a few megabytes at a time, and adds them in rank order.
void HostCollectives::reduce_scatter(const std::byte* source, const std::vector<Range>& shards,
                                     std::byte* target, const ReduceRule& rule) {
  if (hierarchy_.cross_size() > 1)
    return hierarchical_.reduce_scatter(source, shards, target, rule);
  constexpr std::size_t bytes_per_step = std::size_t{4} << 20;
  const std::size_t longest = shards.front().size();
  const std::size_t slot = round_up(divide_up(bytes_per_step, shards.size()), cache_line);
  const Range mine = shards[hierarchy_.global().rank()];
  for (std::size_t step = 0; step < divide_up(longest, slot); ++step) {
    const Range part = chunk_of(mine, slot, step);
    received_.resize(std::max(received_.size(), part.size() * shards.size()));
    AlltoallvArgs args{source, {}, received_.data(), {}, chunk_of({0, longest}, slot, step).size()};
    std::vector<const std::byte*> sources;
    for (const Range theirs : shards) {
      const std::size_t offset = sources.size() * part.size();
      args.outgoing.push_back(chunk_of(theirs, slot, step));
      args.incoming.push_back({offset, offset + part.size()});
      sources.push_back(received_.data() + offset);
    }
    alltoallv(args);
    std::byte* result = target + (part.begin - mine.begin);
    reduce(rule, part.size() / size_of(rule.type), sources, Form::element, {&result, 1},
           Form::element);
  }
}

void HostCollectives::alltoallv(const AlltoallvArgs& args) {
  const int me = hierarchy_.global().rank();
  host_.copy(args.target + args.incoming[me].begin, args.source + args.outgoing[me].begin,
             args.incoming[me].size(), nullptr);
  if (hierarchy_.global().size() == 1) return;
  if (hierarchy_.cross_size() == 1) {
    intra_node_.alltoallv(args);
  } else {
    hierarchical_.alltoallv(args);
  }
}

std::vector<std::int64_t> HostCollectives::alltoall_counts(
    const std::vector<std::int64_t>& counts) {
  std::vector<std::int64_t> received(counts.size());
  const std::size_t each = counts.size() * sizeof counts[0] / hierarchy_.global().size();
  const std::vector<Range> runs = equal_runs(hierarchy_.global().size(), each);
  alltoallv({reinterpret_cast<const std::byte*>(counts.data()), runs,
             reinterpret_cast<std::byte*>(received.data()), runs, each});
  return received;
}

std::vector<std::int64_t> HostCollectives::allgather_counts(const std::vector<std::int64_t>& mine) {
  const int ranks = hierarchy_.global().size();
  std::vector<std::int64_t> all(mine.size() * ranks);
  const std::size_t each = mine.size() * sizeof mine[0];
  alltoallv({reinterpret_cast<const std::byte*>(mine.data()), std::vector(ranks, Range{0, each}),
             reinterpret_cast<std::byte*>(all.data()), equal_runs(ranks, each), each, true});
  return all;
}

// Broadcast moves a chunk at a time. The root puts it in its group's staging buffer, local rank 0
// relays it over the first rail, and every other rank reads it from its own group's staging buffer.
// MPI's binomial tree has the fewest steps, but its root sends log n copies, so it relays only
// small tensors.
void HostCollectives::broadcast(const Segments& tensors, int root) {
  constexpr std::size_t max_relayed = std::size_t{64} << 10;
  if (hierarchy_.global().size() == 1) return;
  if (hierarchy_.cross_size() > 1 && tensors.all().size() > max_relayed) {
    return hierarchical_.broadcast(tensors, root);
  }
  LocalCommunicator& local = hierarchy_.local();
  const int me = hierarchy_.global().rank();
  const int source = hierarchy_.cross_rank_of(root);
  const bool in_source = hierarchy_.cross_rank_of(me) == source;
  const bool relays = hierarchy_.cross_size() > 1 && local.rank() == 0;
  const std::size_t step = local.staging_bytes();
  const auto message =
      std::make_shared<std::vector<std::byte>>(relays ? std::min(step, tensors.all().size()) : 0);

  for (std::size_t index = 0; index < divide_up(tensors.all().size(), step); ++index) {
    const Range chunk = chunk_of(tensors.all(), step, index);
    std::byte* buffer = local.size() > 1 ? local.next_staging().of(0) : message->data();
    if (me == root) tensors.pack(chunk, buffer);
    if (in_source) local.barrier();
    if (relays) {
      const bool copies = buffer != message->data();
      if (copies && in_source) std::memcpy(message->data(), buffer, chunk.size());
      Requests requests(hierarchy_.global().wait_policy(), message);
      hierarchy_.cross()->ibroadcast({message->data(), chunk.size()}, source, requests);
      requests.wait();
      if (copies && !in_source) std::memcpy(buffer, message->data(), chunk.size());
    }
    if (!in_source) local.barrier();
    if (me != root) tensors.unpack(buffer, chunk);
  }
}

}  // namespace roundel
