#include "comm/collectives/host_broadcast.hpp"

#include <cstring>

#include "comm/transport/requests.hpp"

namespace roundel {

void broadcast_on_host(Fabric& fabric, const Segments& tensors, int root) {
  Neighbourhood& neighbours = fabric.neighbourhood();
  const int me = fabric.job().rank();
  const int source = fabric.neighbourhood_of(root);
  const bool in_source = fabric.neighbourhood_of(me) == source;
  const bool relays = fabric.neighbourhoods() > 1 && neighbours.rank() == 0;
  const std::size_t step = neighbours.staging_bytes();
  const auto message =
      std::make_shared<std::vector<std::byte>>(relays ? std::min(step, tensors.all().size()) : 0);

  for (std::size_t index = 0; index < divide_up(tensors.all().size(), step); ++index) {
    const Range chunk = piece(tensors.all(), step, index);
    std::byte* buffer = neighbours.size() > 1 ? neighbours.next_staging().of(0) : message->data();
    if (me == root) tensors.pack(chunk, buffer);
    if (in_source) neighbours.barrier();
    if (relays) {
      const bool copies = buffer != message->data();
      if (copies && in_source) std::memcpy(message->data(), buffer, chunk.size());
      Requests requests(fabric.job().supervisor(), message);
      call_mpi(fabric.job().supervisor(), "MPI_Ibcast", [&] {
        return MPI_Ibcast(message->data(), static_cast<int>(chunk.size()), MPI_BYTE, source,
                          fabric.lane()->handle(), requests.add());
      });
      requests.wait();
      if (copies && !in_source) std::memcpy(buffer, message->data(), chunk.size());
    }
    if (!in_source) neighbours.barrier();
    if (me != root) tensors.unpack(buffer, chunk);
  }
}

}  // namespace roundel
