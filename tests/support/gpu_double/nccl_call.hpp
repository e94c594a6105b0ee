// One rank's part in one NCCL collective, send or receive. It exchanges a message with each peer
// that takes part, so it cannot end before they arrive, and the message says what the peer asked
// for. Callers hold the machine's lock.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <string>
#include <vector>

#include "support/gpu_double/mesh.hpp"

namespace roundel::gpu_double {

struct NcclCall {
  enum class Kind : std::uint8_t {
    allreduce,
    reduce,
    broadcast,
    allgather,
    reduce_scatter,
    send,
    receive
  };

  const char* name() const;
  bool is_collective() const { return kind != Kind::send && kind != Kind::receive; }
  std::size_t part_bytes() const;
  /// A violation unless the buffers are the GPU's, large enough, and apart or exactly in place.
  void check_buffers() const;
  std::vector<Address> awaited_messages() const;
  void send_input(Mesh& mesh) const;
  /// Once all awaited messages are there. A violation if a peer made a different call.
  void write_output(Mesh& mesh) const;

  Kind kind;
  const void* input;
  void* output;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t operation = ncclSum;
  int root_or_peer = 0;

  int rank = 0;
  int size = 0;
  /// Among the communicator's collectives, or its sends to or receives from the peer.
  std::uint64_t sequence = 0;
  /// The switch then adds the ranks' values in another order in each call.
  bool uses_nvls = false;

 private:
  std::size_t input_bytes() const;
  std::size_t output_bytes() const;
  std::string signature() const;
};

}  // namespace roundel::gpu_double
