// Moves one message between two ranks a chunk at a time, so that no call takes long and MPI is only
// ever given the library's own buffers. A pair of ranks has one stream at a time in each direction.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "base/arithmetic.hpp"
#include "comm/transport/communicator.hpp"

namespace roundel {

/// No method blocks. One thread at a time may use a stream and its pool.
class ChunkStream {
 public:
  enum class Direction : bool { send, receive };
  using Buffer = std::unique_ptr<std::vector<std::byte>>;
  /// Fills a chunk that is about to be sent, or empties one that has arrived.
  using Copy = std::function<void(std::byte* chunk, Range part)>;

  /// Buffers come from `pool` and return to it, because fresh pages are slow.
  ChunkStream(const Communicator& global, int peer, Direction direction, std::size_t bytes,
              std::vector<Buffer>& pool)
      : global_(global), peer_(peer), direction_(direction), bytes_(bytes), pool_(pool) {}
  ChunkStream(const ChunkStream&) = delete;
  ChunkStream& operator=(const ChunkStream&) = delete;
  /// MPI may still use the buffers of chunks in flight, so they are leaked.
  ~ChunkStream();

  /// Returns whether any chunk has started or ended.
  bool advance(const Copy& copy);
  bool finished() const { return started_ == bytes_ && in_flight_.empty(); }

 private:
  struct Chunk {
    Buffer buffer;
    Range part;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void start_chunk(const Copy& copy);

  const Communicator& global_;
  int peer_;
  Direction direction_;
  std::size_t bytes_;
  std::vector<Buffer>& pool_;
  std::size_t started_ = 0;
  std::deque<Chunk> in_flight_;
};

}  // namespace roundel
