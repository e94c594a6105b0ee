// Collectives that move device tensors between nodes through host memory and MPI.
//
// If each local group has a NCCL communicator, an allreduce is reduced inside the node first, so
// only reduced shards are staged. Otherwise, and for the other collectives, the host's collectives
// do the work. The calling thread waits for the GPU here, but the program's threads need not.
#include <array>
#include <functional>
#include <optional>

#include "comm/collectives/gpu_collectives.hpp"

namespace roundel {
namespace {

constexpr std::size_t short_chunk = std::size_t{2} << 20;
/// Between nodes a pinned chunk holds several messages, which then overlap.
constexpr std::size_t long_chunk = 4 * short_chunk;
/// All ranks pass a barrier at least once in this many bytes, so that busy ones do not look dead.
constexpr std::size_t slab_bytes = std::size_t{64} << 20;

}  // namespace

class StagedCollectives final : public GpuCollectives {
 public:
  StagedCollectives(const Parts& parts, std::unique_ptr<NcclCommunicator> local,
                    const GpuClaim& claim, HostCollectives& host)
      : GpuCollectives(parts, std::move(local), claim),
        host_(host),
        cuda_aware_(claim && *claim == GpuUser::cuda_aware_mpi),
        chunk_bytes_(hierarchy_.cross_size() == 1 ? short_chunk : long_chunk) {
    if (nccl_ && hierarchy_.cross() != nullptr) cross_.emplace(*hierarchy_.cross());
    for (Allocation& buffer : pinned_) buffer = device_.allocate_staging(chunk_bytes_);
  }

  void allreduce(const Segments& tensors, const ReduceRule& rule) override {
    if (!nccl_) {
      synchronize();
      pipeline(tensors, tensors.all(), download | upload,
               [&](std::span<std::byte> chunk) { host_.allreduce_buffer(chunk, rule); });
      return;
    }
    for (std::size_t slab = 0; slab < divide_up(tensors.all().size(), slab_bytes); ++slab) {
      tensors.for_each(chunk_of(tensors.all(), slab_bytes, slab), [&](std::byte* data, Range part) {
        reduce_preserving_nans(data, part.size(), rule, [&](const ReduceRule& sent) {
          allreduce_hierarchical(tensors, part, data, sent);
        });
      });
    }
  }

  void reduce_scatter(const std::byte* source, const std::vector<Range>& shards, std::byte* target,
                      const ReduceRule& rule) override {
    synchronize();
    const Range mine = shards[hierarchy_.global().rank()];
    const Allocation copy = host_.device().allocate(shards.back().end);
    copy_now(copy.get(), source, shards.back().end);
    host_.reduce_scatter(copy.get(), shards, copy.get() + mine.begin, rule);
    copy_now(target, copy.get() + mine.begin, mine.size());
  }

  void broadcast(const Segments& tensors, int root) override {
    synchronize();
    pipeline(tensors, tensors.all(), hierarchy_.global().rank() == root ? download : upload,
             [&](std::span<std::byte> chunk) {
               Segments on_host;
               on_host.add(chunk.data(), chunk.size());
               host_.broadcast(on_host, root);
             });
  }

  void alltoallv(const AlltoallvArgs& args) override {
    if (cuda_aware_) return alltoallv_cuda_aware(args);
    synchronize();
    const std::size_t sent = args.outgoing.back().end;
    const std::size_t received = args.incoming.back().end;
    const Allocation source = host_.device().allocate(sent);
    const Allocation target = host_.device().allocate(received);
    AlltoallvArgs on_host = args;
    on_host.source = source.get();
    on_host.target = target.get();
    copy_now(source.get(), args.source, sent);
    host_.alltoallv(on_host);
    copy_now(args.target, target.get(), received);
  }

 private:
  enum Copies : unsigned { download = 1, upload = 2 };

  // Hierarchical allreduce. NCCL reduces shard k onto local rank k. That rank downloads the shard,
  // reduces it with the other nodes by MPI and uploads it, and NCCL broadcasts it inside the node.
  // Every rank issues the reduce and then the broadcast, whether or not it owns a shard and however
  // long MPI takes, so NCCL sees the same order everywhere.
  void allreduce_hierarchical(const Segments& tensors, Range range, std::byte* data,
                              const ReduceRule& rule) {
    const std::size_t width = size_of(rule.type);
    if (hierarchy_.cross_size() == 1) {
      nccl_->allreduce(data, range.size() / width, rule.type, rule.reduction);
      return finish_enqueue();
    }
    const auto shards = [&](std::size_t unit) {
      std::vector<NcclCommunicator::RootedOp> parts;
      for (int owner = 0; owner < hierarchy_.min_local_size(); ++owner) {
        const Range part = shard_of({0, range.size()}, hierarchy_.min_local_size(), owner);
        parts.push_back({data + part.begin, data + part.begin, part.size() / unit, owner});
      }
      return parts;
    };
    const bool average = rule.reduction == Reduction::average;  // The cross-node phase divides.
    nccl_->reduce(shards(width), rule.type, average ? Reduction::sum : rule.reduction);
    finish_enqueue();
    synchronize();
    if (cross_) {
      const Range mine = shard_of(range, hierarchy_.min_local_size(), hierarchy_.local().rank());
      pipeline(tensors, mine, download | upload, [&](std::span<std::byte> chunk) {
        Segments on_host;
        on_host.add(chunk.data(), chunk.size());
        cross_->allreduce(on_host, short_chunk / 2, rule);
      });
    }
    nccl_->broadcast(shards(1));
    finish_enqueue();
  }

  // With CUDA-aware MPI, every pair of ranks exchanges device memory directly. MPI gets copies,
  // since after a failure it may go on using what it was given.
  void alltoallv_cuda_aware(const AlltoallvArgs& args) {
    const Communicator& global = hierarchy_.global();
    const int me = global.rank();
    const std::size_t sent = args.outgoing.back().end;
    const std::size_t received = args.incoming.back().end;
    const Allocation copies = scratch(sent + received);
    std::byte* const source = copies.get();
    std::byte* const target = source + sent;
    device_.copy(source, args.source, sent, device_.stream());
    device_.copy(target + args.incoming[me].begin, source + args.outgoing[me].begin,
                 args.incoming[me].size(), device_.stream());
    synchronize();

    const std::size_t slot = divide_up(slab_bytes, global.size());
    Requests requests(global.wait_policy(), copies);
    for (std::size_t step = 0; step < divide_up(args.longest, slot); ++step) {
      if (step > 0) hierarchy_.barrier();
      for (int distance = 1; distance < global.size(); ++distance) {
        const int peer = (me + distance) % global.size();
        const Range out = chunk_of(args.outgoing[peer], slot, step);
        const Range in = chunk_of(args.incoming[peer], slot, step);
        global.isendrecv(peer, {source + out.begin, out.size()}, {target + in.begin, in.size()},
                         requests);
      }
      requests.wait();
    }
    device_.copy(args.target, target, received, device_.stream());
  }

  // While the host works on one chunk, the GPU uploads the one before and downloads the one after.
  // All copies are on one stream, so the event after a chunk's download also shows that the last
  // upload from its buffer is over.
  void pipeline(const Segments& tensors, Range range, unsigned copies,
                const std::function<void(std::span<std::byte>)>& on_host) {
    const auto queue_copy = [&](std::size_t index, Copies direction) {
      if ((copies & direction) == 0) return;
      const Range chunk = chunk_of(range, chunk_bytes_, index);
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
    std::array<EventPointer, 2> downloaded;
    for (std::size_t tick = 0; tick <= chunks; ++tick) {
      if (tick < chunks) {
        queue_copy(tick, download);
        downloaded[tick % 2] = device_.record_event(device_.stream());
      }
      if (tick == 0) continue;
      const std::size_t index = tick - 1;
      await_event(*downloaded[index % 2]);
      on_host({pinned_[index % 2].get(), chunk_of(range, chunk_bytes_, index).size()});
      queue_copy(index, upload);
    }
  }

  HostCollectives& host_;
  bool cuda_aware_;
  std::size_t chunk_bytes_;
  std::optional<CrossNodePipeline> cross_;
  std::array<Allocation, 2> pinned_;
};

std::unique_ptr<GpuCollectives> make_staged_collectives(const GpuCollectives::Parts& parts,
                                                        std::unique_ptr<NcclCommunicator> local,
                                                        const GpuClaim& claim,
                                                        HostCollectives& host) {
  return std::make_unique<StagedCollectives>(parts, std::move(local), claim, host);
}

}  // namespace roundel
