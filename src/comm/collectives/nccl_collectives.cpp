// Collectives for a job in which one NCCL communicator holds all ranks. They only enqueue work on
// the stream, and never wait for the GPU.
#include <algorithm>

#include "comm/collectives/gpu_collectives.hpp"

namespace roundel {
namespace {

bool equally_long(const std::vector<Range>& ranges) {
  return std::all_of(ranges.begin(), ranges.end(),
                     [&](Range range) { return range.size() == ranges[0].size(); });
}

}  // namespace

class NcclCollectives final : public GpuCollectives {
 public:
  using GpuCollectives::GpuCollectives;

  void allreduce(const Segments& tensors, const ReduceRule& rule) override {
    tensors.for_each(tensors.all(), [&](std::byte* data, Range part) {
      reduce_preserving_nans(data, part.size(), rule, [&](const ReduceRule& sent) {
        nccl_->allreduce(data, part.size() / size_of(sent.type), sent.type, sent.reduction);
        finish_enqueue();
      });
    });
  }

  // NCCL's reduce-scatter needs equal shards. Unequal ones become one grouped call of a reduce to
  // each rank.
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shards, std::byte* target,
                      const ReduceRule& rule) override {
    const std::size_t width = size_of(rule.type);
    if (shards[0].size() == 0) return;
    if (needs_keys(rule)) {
      const Allocation keys = scratch(shards.back().end);
      reduce_scatter(keys.get(), shards, target,
                     to_keys(source, keys.get(), shards.back().end, rule));
      return from_keys(target, shards[hierarchy_.global().rank()].size(), rule);
    }
    if (equally_long(shards)) {
      nccl_->reduce_scatter(source, target, shards[0].size() / width, rule.type, rule.reduction);
    } else {
      std::vector<NcclCommunicator::RootedOp> parts;
      parts.reserve(shards.size());
      for (int rank = 0; rank < hierarchy_.global().size(); ++rank) {
        parts.push_back({source + shards[rank].begin, target, shards[rank].size() / width, rank});
      }
      nccl_->reduce(parts, rule.type, rule.reduction);
    }
    finish_enqueue();
  }

  void broadcast(const Segments& tensors, int root) override {
    std::vector<NcclCommunicator::RootedOp> parts;
    tensors.for_each(tensors.all(), [&](std::byte* data, Range part) {
      parts.push_back({data, data, part.size(), root});
    });
    nccl_->broadcast(parts);
    finish_enqueue();
  }

  // An all-to-all is a grouped call of sends and receives. An allgather uses NCCL's own if the
  // parts are equally long, and otherwise a broadcast from each rank.
  void alltoallv(const AlltoallvArgs& args) override {
    const int me = hierarchy_.global().rank();
    const std::byte* mine = args.source + args.outgoing[me].begin;
    if (args.longest == 0) return;
    if (!args.same_to_all) {
      device_.copy(args.target + args.incoming[me].begin, mine, args.incoming[me].size(),
                   device_.stream());
      nccl_->alltoallv(args);
    } else if (equally_long(args.incoming)) {
      nccl_->allgather(mine, args.target, args.incoming[me].size());
    } else {
      std::vector<NcclCommunicator::RootedOp> parts;
      for (int rank = 0; rank < hierarchy_.global().size(); ++rank) {
        const Range part = args.incoming[rank];
        parts.push_back({mine, args.target + part.begin, part.size(), rank});
      }
      nccl_->broadcast(parts);
    }
    finish_enqueue();
  }
};

std::unique_ptr<GpuCollectives> make_nccl_collectives(const GpuCollectives::Parts& parts,
                                                      std::unique_ptr<NcclCommunicator> nccl,
                                                      GpuClaim claim) {
  return std::make_unique<NcclCollectives>(parts, std::move(nccl), std::move(claim));
}

}  // namespace roundel
