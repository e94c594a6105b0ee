// Collectives that move device tensors between nodes through host memory and MPI.
//
// If each local group has a NCCL communicator, an allreduce is reduced inside the node first, so
// only reduced shards are staged. Otherwise, and for the other collectives, the host's collectives
// do the work. The calling thread waits for the GPU here, but the program's threads need not.
#include <array>
#include <functional>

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
        chunk_bytes_(hierarchy_.cross_size() == 1 ? short_chunk : long_chunk),
        cross_(hierarchy_) {
    for (Allocation& buffer : pinned_) buffer = device_.allocate_staging(chunk_bytes_);
  }

  void allreduce(const Segments& tensors, const ReduceRule& rule) override {
    if (!nccl_) {
      synchronize();
      pipeline(tensors, download | upload,
               [&](std::span<std::byte> chunk) { host_.allreduce_buffer(chunk, rule); });
      return;
    }
    for (std::size_t slab = 0; slab < divide_up(tensors.all().size(), slab_bytes); ++slab) {
      tensors.for_each(chunk_of(tensors.all(), slab_bytes, slab), [&](std::byte* data, Range part) {
        reduce_preserving_nans(data, part.size(), rule, [&](const ReduceRule& sent) {
          allreduce_hierarchical(data, part.size(), sent);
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
    pipeline(tensors, hierarchy_.global().rank() == root ? download : upload,
             [&](std::span<std::byte> chunk) {
               Segments on_host;
               on_host.add(chunk.data(), chunk.size());
               host_.broadcast(on_host, root);
             });
  }

  void alltoallv(const AlltoallvArgs& args) override {
    // Among many nodes, the host's tree is worth more than the copies that a full mesh saves.
    const bool has_tree =
        (args.same_to_all || args.rooted) && hierarchy_.cross_size() > max_leaf_nodes;
    if (cuda_aware_ && !has_tree) return alltoallv_cuda_aware(args);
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

  // Hierarchical allreduce. NCCL reduces shard k onto the local rank on rail k. That rank downloads
  // it, reduces it with the other nodes by MPI and uploads it, and NCCL broadcasts it in the node.
  // Every rank issues the reduce and then the broadcast, whether or not it owns a shard and however
  // long MPI takes, so NCCL sees the same order everywhere.
  void allreduce_hierarchical(std::byte* data, std::size_t bytes, const ReduceRule& rule) {
    const std::size_t width = size_of(rule.type);
    if (hierarchy_.cross_size() == 1) {
      nccl_->allreduce(data, bytes / width, rule.type, rule.reduction);
      return finish_enqueue();
    }
    const auto shards = [&](std::size_t unit) {
      std::vector<NcclCommunicator::RootedOp> parts;
      for (int rail = 0; rail < hierarchy_.rail_count(); ++rail) {
        const Range part = shard_of({0, bytes}, hierarchy_.rail_count(), rail);
        parts.push_back({data + part.begin, data + part.begin, part.size() / unit,
                         hierarchy_.local_rank_on(rail)});
      }
      return parts;
    };
    const bool average = rule.reduction == Reduction::average;  // The cross-node phase divides.
    nccl_->reduce(shards(width), rule.type, average ? Reduction::sum : rule.reduction);
    finish_enqueue();
    synchronize();
    if (!hierarchy_.rails().empty()) allreduce_on_rails(data, bytes, rule);
    nccl_->broadcast(shards(1));
    finish_enqueue();
  }

  // A pinned chunk holds some pieces of each of this rank's shards, so that all its rails are busy
  // at once. The pieces are equally long on all ranks, however many rails they are on.
  void allreduce_on_rails(std::byte* data, std::size_t bytes, const ReduceRule& rule) {
    const std::size_t rails = hierarchy_.rails().size();
    const std::size_t piece =
        std::min(short_chunk / 2, chunk_bytes_ / hierarchy_.rail_count() / cache_line * cache_line);
    const std::size_t stride = chunk_bytes_ / rails / piece * piece;
    const auto run_of = [&](std::size_t rail, std::size_t index) {
      return chunk_of(hierarchy_.part_on_own_rail({0, bytes}, rail), stride, index);
    };
    const auto runs_of = [&](std::size_t index) {
      Segments runs;
      for (std::size_t rail = 0; rail < rails; ++rail) {
        runs.add(data + run_of(rail, index).begin, run_of(rail, index).size());
      }
      return runs;
    };
    std::vector<RailPart> parts(rails);
    const auto reduce_runs = [&](std::size_t index, std::span<std::byte> chunk) {
      Segments on_host;
      on_host.add(chunk.data(), chunk.size());
      cross_.run(
          divide_up(run_of(0, index).size(), piece),
          [&](std::size_t round) {
            Range run;
            for (std::size_t rail = 0; rail < rails; ++rail) {
              run = {run.end, run.end + run_of(rail, index).size()};
              parts[rail].range = chunk_of(run, piece, round);
            }
            cross_.start({Pattern::allreduce, rule}, parts, produce_from(on_host, rule));
          },
          [&](std::size_t) { cross_.finish(consume_into(on_host)); });
    };
    pipeline(divide_up(hierarchy_.part_on_own_rail({0, bytes}, 0).size(), stride), runs_of,
             download | upload, reduce_runs);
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

    const std::size_t slot = divide_up(slab_bytes, args.pairwise ? 1 : global.size());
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

  void pipeline(const Segments& tensors, unsigned copies,
                const std::function<void(std::span<std::byte>)>& on_host) {
    const auto runs_of = [&](std::size_t index) {
      Segments runs;
      tensors.for_each(chunk_of(tensors.all(), chunk_bytes_, index),
                       [&](std::byte* data, Range part) { runs.add(data, part.size()); });
      return runs;
    };
    pipeline(divide_up(tensors.all().size(), chunk_bytes_), runs_of, copies,
             [&](std::size_t, std::span<std::byte> chunk) { on_host(chunk); });
  }

  // While the host works on one chunk, the GPU uploads the one before and downloads the one after.
  // All copies are on one stream, so the event after a chunk's download also shows that the last
  // upload from its buffer is over.
  void pipeline(std::size_t chunks, const std::function<Segments(std::size_t)>& runs_of,
                unsigned copies,
                const std::function<void(std::size_t, std::span<std::byte>)>& on_host) {
    std::array<Segments, 2> runs;
    const auto queue_copy = [&](std::size_t index, Copies direction) {
      if ((copies & direction) == 0) return;
      runs[index % 2].for_each(runs[index % 2].all(), [&](std::byte* data, Range part) {
        std::byte* pinned = pinned_[index % 2].get() + part.begin;
        if (direction == download) {
          device_.copy(pinned, data, part.size(), device_.stream());
        } else {
          device_.copy(data, pinned, part.size(), device_.stream());
        }
      });
    };
    std::array<EventPointer, 2> downloaded;
    for (std::size_t tick = 0; tick <= chunks; ++tick) {
      if (tick < chunks) {
        runs[tick % 2] = runs_of(tick);
        queue_copy(tick, download);
        downloaded[tick % 2] = device_.record_event(device_.stream());
      }
      if (tick == 0) continue;
      const std::size_t index = tick - 1;
      await_event(*downloaded[index % 2]);
      on_host(index, {pinned_[index % 2].get(), runs[index % 2].all().size()});
      queue_copy(index, upload);
    }
  }

  HostCollectives& host_;
  bool cuda_aware_;
  std::size_t chunk_bytes_;
  CrossNodePipeline cross_;
  std::array<Allocation, 2> pinned_;
};

std::unique_ptr<GpuCollectives> make_staged_collectives(const GpuCollectives::Parts& parts,
                                                        std::unique_ptr<NcclCommunicator> local,
                                                        const GpuClaim& claim,
                                                        HostCollectives& host) {
  return std::make_unique<StagedCollectives>(parts, std::move(local), claim, host);
}

}  // namespace roundel
