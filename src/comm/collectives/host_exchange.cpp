#include "comm/collectives/host_exchange.hpp"

#include "comm/transport/requests.hpp"
#include "runtime/host_device.hpp"

namespace roundel {
namespace {

void copy_bytes(void* target, const void* source, std::size_t bytes) {
  HostDevice().copy(target, source, bytes, nullptr);
}

}  // namespace

void HostExchange::through_staging(const Parcels& parcels) {
  Neighbourhood& ranks = fabric_.neighbourhood();
  const int me = ranks.rank();
  const std::size_t slot = ranks.staging_bytes() / (parcels.same_to_all ? 1 : ranks.size());
  const std::size_t stride = parcels.same_to_all ? 0 : slot;
  for (std::size_t step = 0; step < divide_up(parcels.longest, slot); ++step) {
    const Neighbourhood::Staging staging = ranks.next_staging();
    for (int peer = 0; peer < ranks.size(); ++peer) {
      if (parcels.same_to_all ? peer != me : peer == me) continue;
      const Range part = piece(parcels.outgoing[peer], slot, step);
      copy_bytes(staging.of(me) + peer * stride, parcels.source + part.begin, part.size());
    }
    ranks.barrier();
    for (int peer = 0; peer < ranks.size(); ++peer) {
      if (peer == me) continue;
      const Range part = piece(parcels.incoming[peer], slot, step);
      copy_bytes(parcels.target + part.begin, staging.of(peer) + me * stride, part.size());
    }
  }
}

void HostExchange::through_mpi(const Parcels& parcels) {
  constexpr std::size_t bytes_in_flight = std::size_t{8} << 20;
  const Communicator& job = fabric_.job();
  const std::size_t slot = std::min(parcels.longest, divide_up(bytes_in_flight, job.size()));
  if (slot == 0) return;
  if (messages_->size() < 2 * slot * job.size()) messages_->resize(2 * slot * job.size());
  const auto outbox = [&](int peer) { return messages_->data() + slot * 2 * peer; };
  const auto inbox = [&](int peer) { return outbox(peer) + slot; };

  Requests requests(job.supervisor(), messages_);
  for (std::size_t step = 0; step < divide_up(parcels.longest, slot); ++step) {
    for (int distance = 1; distance < job.size(); ++distance) {
      const int peer = (job.rank() + distance) % job.size();
      const Range part = piece(parcels.outgoing[peer], slot, step);
      copy_bytes(outbox(peer), parcels.source + part.begin, part.size());
      job.swap_in_pieces(peer, {outbox(peer), part.size()},
                         {inbox(peer), piece(parcels.incoming[peer], slot, step).size()}, requests);
    }
    requests.wait();
    for (int peer = 0; peer < job.size(); ++peer) {
      if (peer == job.rank()) continue;
      const Range part = piece(parcels.incoming[peer], slot, step);
      copy_bytes(parcels.target + part.begin, inbox(peer), part.size());
    }
    // A rank with little to move would otherwise take the busy ones for dead.
    if (parcels.longest > slot) fabric_.barrier();
  }
}

}  // namespace roundel
