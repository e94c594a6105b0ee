// Collectives on host memory: picks the algorithm that suits the job's shape.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/log.hpp"
#include "comm/collectives/across_nodes.hpp"
#include "comm/collectives/collectives.hpp"
#include "comm/collectives/host_exchange.hpp"
#include "comm/collectives/in_node.hpp"
#include "comm/collectives/scratch_pool.hpp"
#include "comm/transport/fabric.hpp"
#include "runtime/host_device.hpp"

namespace roundel {

class HostCollectives final : public Collectives {
 public:
  HostCollectives(Fabric& fabric, const Log& log);

  Device& device() override { return host_; }
  BucketMemory allocate_buckets(std::size_t bytes) override;
  std::span<std::byte> fusion_buffer() override;
  Allocation scratch(std::size_t bytes) override;

  bool reduces_directly(const ReduceRule&, std::size_t) const override { return true; }
  void allreduce(const Segments& tensors, const ReduceRule& rule) override;
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shares, std::byte* target,
                      const ReduceRule& rule) override;
  void broadcast(const Segments& tensors, int root) override;
  void exchange(const Parcels& parcels) override;

  void synchronise() override {}
  void copy_now(void* target, const void* source, std::size_t bytes) override {
    host_.copy(target, source, bytes, nullptr);
  }

  /// Without copies, if the buckets are shared. All ranks give a `scale` for their values, or none.
  void allreduce_bucket(const BucketMemory& memory, Range bucket, const ReduceRule& rule,
                        std::optional<double> scale = {});
  /// Whether allreduce_bucket() takes a scale. The same on all ranks.
  bool can_scale(const BucketMemory& memory) const {
    return memory.shared || fabric_.neighbourhoods() > 1 || fabric_.job().size() == 1;
  }
  /// Whether all ranks of the job can reach each other's buckets. The same on all of them.
  bool shares_everything(const BucketMemory& memory) const {
    return memory.shared && fabric_.neighbourhoods() == 1;
  }
  /// For those: leaves each rank's share of the result in its own bucket.
  void scatter_bucket(const BucketMemory& memory, Range bucket, const ReduceRule& rule,
                      std::optional<double> scale = {}) {
    in_node_.scatter_in_place(*memory.shared, bucket, rule, scales_of_neighbours(scale));
  }
  void allreduce_buffer(std::span<std::byte> buffer, const ReduceRule& rule);
  /// Sends the r-th of `size()` equal runs of numbers to rank r, and returns those received.
  std::vector<std::int64_t> exchange_numbers(const std::vector<std::int64_t>& numbers);

 private:
  /// Valid until the next call.
  Scales scales_of_neighbours(std::optional<double> mine);

  Fabric& fabric_;
  const Log& log_;
  HostDevice host_;
  ScratchPool scratch_{host_};
  InNodeAllreduce in_node_;
  AcrossNodes across_nodes_;
  HostExchange exchange_;
  Segments buffer_;
  Allocation fusion_buffer_;
  std::vector<std::byte> received_;
  std::vector<double> scales_;
  bool warned_of_copies_ = false;
};

}  // namespace roundel
