#include "comm/collectives/host_collectives.hpp"

#include <cstring>
#include <utility>

#include "comm/collectives/host_broadcast.hpp"

namespace roundel {

HostCollectives::HostCollectives(Fabric& fabric, const Log& log)
    : fabric_(fabric),
      log_(log),
      in_node_(fabric.neighbourhood()),
      across_nodes_(fabric),
      exchange_(fabric) {}

BucketMemory HostCollectives::allocate_buckets(std::size_t bytes) {
  Neighbourhood& neighbours = fabric_.neighbourhood();
  if (neighbours.size() > 1) {
    auto [shared, failure] = SharedMemory::create(neighbours.members(), bytes);
    if (shared) return {Allocation(shared, shared->part(neighbours.rank())), shared};
    if (neighbours.rank() == 0 && !std::exchange(warned_of_copies_, true)) {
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
  // Small enough to stay in cache, or large enough to fill the pipeline between nodes.
  const std::size_t bytes = std::size_t{fabric_.neighbourhoods() == 1 ? 2U : 32U} << 20;
  if (!fusion_buffer_) fusion_buffer_ = host_.allocate(bytes);
  return {fusion_buffer_.get(), bytes};
}

Allocation HostCollectives::scratch(std::size_t bytes) {
  // Fresh pages cost more than a pass over them, but the pool never shrinks.
  constexpr std::size_t most_pooled = std::size_t{64} << 20;
  return bytes <= most_pooled ? scratch_.take(bytes) : host_.allocate(bytes);
}

void HostCollectives::allreduce_bucket(const BucketMemory& memory, Range bucket,
                                       const ReduceRule& rule, std::optional<double> scale) {
  const Scales scales = scales_of_neighbours(scale);
  std::byte* const mine = memory.mine.get() + bucket.begin;
  if (shares_everything(memory)) {
    in_node_.in_place(*memory.shared, bucket, rule, scales);
  } else if (memory.shared) {
    across_nodes_.allreduce_in_place(*memory.shared, bucket, rule, scales);
  } else if (fabric_.neighbourhoods() > 1) {
    buffer_.clear();
    buffer_.add(mine, bucket.size());
    across_nodes_.allreduce(buffer_, rule, scales);
  } else if (scale) {  // This is the job's only rank.
    const Conversion scaling{mine, mine, bucket.size() / size_of(rule.type), *scale};
    host_.convert({&scaling, 1}, rule.type, rule.type, 1);
  } else {
    allreduce_buffer({mine, bucket.size()}, rule);
  }
}

Scales HostCollectives::scales_of_neighbours(std::optional<double> mine) {
  if (!mine) return {};
  Neighbourhood& neighbours = fabric_.neighbourhood();
  scales_.assign(neighbours.size(), *mine);
  if (neighbours.size() == 1) return scales_;
  const Neighbourhood::Staging staging = neighbours.next_staging();
  std::memcpy(staging.of(neighbours.rank()), &*mine, sizeof(double));
  neighbours.barrier();
  for (int rank = 0; rank < neighbours.size(); ++rank) {
    std::memcpy(&scales_[rank], staging.of(rank), sizeof(double));
  }
  return scales_;
}

void HostCollectives::allreduce(const Segments& tensors, const ReduceRule& rule) {
  if (fabric_.job().size() == 1) return;
  if (fabric_.neighbourhoods() == 1) {
    in_node_.staged(tensors, rule);
  } else {
    across_nodes_.allreduce(tensors, rule);
  }
}

void HostCollectives::allreduce_buffer(std::span<std::byte> buffer, const ReduceRule& rule) {
  buffer_.clear();
  buffer_.add(buffer.data(), buffer.size());
  allreduce(buffer_, rule);
}

// In one neighbourhood, each rank receives its share of every rank's tensor, a step at a time, and
// sums in rank order.
void HostCollectives::reduce_scatter(const std::byte* source, const std::vector<Range>& shares,
                                     std::byte* target, const ReduceRule& rule) {
  if (fabric_.neighbourhoods() > 1)
    return across_nodes_.reduce_scatter(source, shares, target, rule);
  constexpr std::size_t bytes_a_step = std::size_t{4} << 20;
  const std::size_t longest = shares.front().size();
  const std::size_t slot = round_up(divide_up(bytes_a_step, shares.size()), cache_line);
  const Range mine = shares[fabric_.job().rank()];
  for (std::size_t step = 0; step < divide_up(longest, slot); ++step) {
    const Range part = piece(mine, slot, step);
    received_.resize(std::max(received_.size(), part.size() * shares.size()));
    Parcels parcels{source, {}, received_.data(), {}, piece({0, longest}, slot, step).size()};
    std::vector<const std::byte*> sources;
    for (const Range theirs : shares) {
      const std::size_t offset = sources.size() * part.size();
      parcels.outgoing.push_back(piece(theirs, slot, step));
      parcels.incoming.push_back({offset, offset + part.size()});
      sources.push_back(received_.data() + offset);
    }
    exchange(parcels);
    std::byte* result = target + (part.begin - mine.begin);
    reduce(rule, part.size() / size_of(rule.type), sources, Form::element, {&result, 1},
           Form::element);
  }
}

void HostCollectives::exchange(const Parcels& parcels) {
  const int me = fabric_.job().rank();
  host_.copy(parcels.target + parcels.incoming[me].begin,
             parcels.source + parcels.outgoing[me].begin, parcels.incoming[me].size(), nullptr);
  if (fabric_.job().size() == 1) return;
  if (fabric_.neighbourhoods() == 1) {
    exchange_.through_staging(parcels);
  } else if (parcels.same_to_all) {
    across_nodes_.allgather(parcels.target, parcels.incoming);
  } else {
    exchange_.through_mpi(parcels);
  }
}

std::vector<std::int64_t> HostCollectives::exchange_numbers(
    const std::vector<std::int64_t>& numbers) {
  std::vector<std::int64_t> received(numbers.size());
  const std::size_t each = numbers.size() * sizeof numbers[0] / fabric_.job().size();
  std::vector<Range> runs(fabric_.job().size());
  for (std::size_t rank = 0; rank < runs.size(); ++rank)
    runs[rank] = {rank * each, (rank + 1) * each};
  exchange({reinterpret_cast<const std::byte*>(numbers.data()), runs,
            reinterpret_cast<std::byte*>(received.data()), runs, each});
  return received;
}

void HostCollectives::broadcast(const Segments& tensors, int root) {
  if (fabric_.job().size() > 1) broadcast_on_host(fabric_, tensors, root);
}

}  // namespace roundel
