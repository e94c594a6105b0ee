#include "comm/collectives/staged_collectives.hpp"

#include <utility>

namespace roundel {
namespace {

constexpr std::size_t short_chunk = std::size_t{2} << 20;
/// Between nodes a pinned chunk holds several messages, which then overlap.
constexpr std::size_t long_chunk = 4 * short_chunk;
/// The most that goes by without all ranks meeting, which is how they tell busy from dead.
constexpr std::size_t slab_bytes = std::size_t{64} << 20;

}  // namespace

StagedCollectives::StagedCollectives(const Parts& parts, std::unique_ptr<DeviceGroup> neighbours,
                                     const GpuClaim& claim, HostCollectives& host)
    : GpuCollectives(parts, std::move(neighbours), claim),
      host_(host),
      cuda_aware_(claim && *claim == GpuUser::cuda_aware_mpi),
      chunk_bytes_(fabric_.neighbourhoods() == 1 ? short_chunk : long_chunk) {
  if (group_ && fabric_.lane() != nullptr) lane_.emplace(*fabric_.lane());
  for (Allocation& buffer : pinned_) buffer = device_.allocate_staging(chunk_bytes_);
}

void StagedCollectives::allreduce(const Segments& tensors, const ReduceRule& rule) {
  if (!group_) {
    synchronise();
    pipeline(tensors, tensors.all(), download | upload,
             [&](std::span<std::byte> chunk) { host_.allreduce_buffer(chunk, rule); });
    return;
  }
  for (std::size_t slab = 0; slab < divide_up(tensors.all().size(), slab_bytes); ++slab) {
    tensors.for_each(piece(tensors.all(), slab_bytes, slab), [&](std::byte* data, Range part) {
      spreading_nans(data, part.size(), rule, [&](const ReduceRule& sent) {
        allreduce_in_two_levels(tensors, part, data, sent);
      });
    });
  }
}

// Every rank issues the reduce and then the broadcast, whether or not it has a lane and however
// long its lane takes, so NCCL sees one order everywhere.
void StagedCollectives::allreduce_in_two_levels(const Segments& tensors, Range range,
                                                std::byte* data, const ReduceRule& rule) {
  const std::size_t width = size_of(rule.type);
  if (fabric_.neighbourhoods() == 1) {
    group_->allreduce(data, range.size() / width, rule.type, rule.reduction);
    return settle();
  }
  const auto shares = [&](std::size_t unit) {
    std::vector<DeviceGroup::Rooted> parts;
    for (int lane = 0; lane < fabric_.lanes(); ++lane) {
      const Range part = share({0, range.size()}, fabric_.lanes(), lane);
      parts.push_back({data + part.begin, data + part.begin, part.size() / unit, lane});
    }
    return parts;
  };
  const bool average = rule.reduction == Reduction::average;  // The lanes divide.
  group_->reduce(shares(width), rule.type, average ? Reduction::sum : rule.reduction);
  settle();
  synchronise();
  if (lane_) {
    const Range mine = share(range, fabric_.lanes(), fabric_.neighbourhood().rank());
    pipeline(tensors, mine, download | upload, [&](std::span<std::byte> chunk) {
      Segments on_host;
      on_host.add(chunk.data(), chunk.size());
      lane_->allreduce(on_host, short_chunk / 2, rule);
    });
  }
  group_->broadcast(shares(1));
  settle();
}

void StagedCollectives::reduce_scatter(const std::byte* source, const std::vector<Range>& shares,
                                       std::byte* target, const ReduceRule& rule) {
  synchronise();
  const Range mine = shares[fabric_.job().rank()];
  const Allocation copy = host_.device().allocate(shares.back().end);
  copy_now(copy.get(), source, shares.back().end);
  host_.reduce_scatter(copy.get(), shares, copy.get() + mine.begin, rule);
  copy_now(target, copy.get() + mine.begin, mine.size());
}

void StagedCollectives::broadcast(const Segments& tensors, int root) {
  synchronise();
  pipeline(tensors, tensors.all(), fabric_.job().rank() == root ? download : upload,
           [&](std::span<std::byte> chunk) {
             Segments on_host;
             on_host.add(chunk.data(), chunk.size());
             host_.broadcast(on_host, root);
           });
}

void StagedCollectives::exchange(const Parcels& parcels) {
  if (cuda_aware_) return exchange_device_memory(parcels);
  synchronise();
  const std::size_t sent = parcels.outgoing.back().end;
  const std::size_t received = parcels.incoming.back().end;
  const Allocation source = host_.device().allocate(sent);
  const Allocation target = host_.device().allocate(received);
  Parcels on_host = parcels;
  on_host.source = source.get();
  on_host.target = target.get();
  copy_now(source.get(), parcels.source, sent);
  host_.exchange(on_host);
  copy_now(parcels.target, target.get(), received);
}

// MPI gets copies, since after a failure it may go on using what it was given.
void StagedCollectives::exchange_device_memory(const Parcels& parcels) {
  const Communicator& job = fabric_.job();
  const int me = job.rank();
  const std::size_t sent = parcels.outgoing.back().end;
  const std::size_t received = parcels.incoming.back().end;
  const Allocation copies = scratch(sent + received);
  std::byte* const source = copies.get();
  std::byte* const target = source + sent;
  device_.copy(source, parcels.source, sent, device_.stream());
  device_.copy(target + parcels.incoming[me].begin, source + parcels.outgoing[me].begin,
               parcels.incoming[me].size(), device_.stream());
  synchronise();

  const std::size_t slot = divide_up(slab_bytes, job.size());
  Requests requests(job.supervisor(), copies);
  for (std::size_t step = 0; step < divide_up(parcels.longest, slot); ++step) {
    if (step > 0) fabric_.barrier();
    for (int distance = 1; distance < job.size(); ++distance) {
      const int peer = (me + distance) % job.size();
      const Range out = piece(parcels.outgoing[peer], slot, step);
      const Range in = piece(parcels.incoming[peer], slot, step);
      job.swap_with(peer, {source + out.begin, out.size()}, {target + in.begin, in.size()},
                    requests);
    }
    requests.wait();
  }
  device_.copy(parcels.target, target, received, device_.stream());
}

// While the host works on one chunk, the GPU uploads the one before and downloads the one after.
// All copies are on one stream, so the event after a chunk's download also shows that the last
// upload from its buffer is over.
void StagedCollectives::pipeline(const Segments& tensors, Range range, unsigned copies,
                                 const OnHost& on_host) {
  const auto queue_copy = [&](std::size_t index, Copies direction) {
    if ((copies & direction) == 0) return;
    const Range chunk = piece(range, chunk_bytes_, index);
    tensors.for_each(chunk, [&](std::byte* data, Range part) {
      std::byte* pinned = pinned_[index % 2].get() + (part.begin - chunk.begin);
      if (direction == download) {
        device_.copy(pinned, data, part.size(), device_.stream());
      } else {
        device_.copy(data, pinned, part.size(), device_.stream());
      }
    });
  };
  const std::size_t chunks = divide_up(range.size(), chunk_bytes_);
  std::array<EventPointer, 2> arrived;
  for (std::size_t turn = 0; turn <= chunks; ++turn) {
    if (turn < chunks) {
      queue_copy(turn, download);
      arrived[turn % 2] = device_.mark(device_.stream());
    }
    if (turn == 0) continue;
    const std::size_t index = turn - 1;
    await(*arrived[index % 2]);
    on_host({pinned_[index % 2].get(), piece(range, chunk_bytes_, index).size()});
    queue_copy(index, upload);
  }
}

}  // namespace roundel
