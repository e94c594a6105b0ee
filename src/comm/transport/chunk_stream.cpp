#include "comm/transport/chunk_stream.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace roundel {
namespace {

/// This differs from the tags of collectives and of ControlChannel.
constexpr int chunk_tag = 910;
constexpr std::size_t stream_chunk_bytes = std::size_t{512} << 10;
/// Several chunks in flight keep the link busy while the ranks copy.
constexpr std::size_t max_chunks_in_flight = 4;

}  // namespace

ChunkStream::~ChunkStream() {
  for (Chunk& chunk : in_flight_) std::ignore = chunk.buffer.release();
}

bool ChunkStream::advance(const Copy& copy) {
  bool moved = false;
  for (; !in_flight_.empty(); moved = true) {
    Chunk& oldest = in_flight_.front();
    int complete = 0;
    check_mpi(MPI_Test(&oldest.request, &complete, MPI_STATUS_IGNORE), "MPI_Test");
    if (complete == 0) break;
    if (direction_ == Direction::receive) copy(oldest.buffer->data(), oldest.part);
    pool_.push_back(std::move(oldest.buffer));
    in_flight_.pop_front();
  }
  for (; started_ < bytes_ && in_flight_.size() < max_chunks_in_flight; moved = true) {
    start_chunk(copy);
  }
  return moved;
}

void ChunkStream::start_chunk(const Copy& copy) {
  if (pool_.empty()) pool_.push_back(std::make_unique<std::vector<std::byte>>(stream_chunk_bytes));
  const Range part{started_, std::min(started_ + stream_chunk_bytes, bytes_)};
  Chunk& chunk = in_flight_.emplace_back(Chunk{std::move(pool_.back()), part});
  pool_.pop_back();
  started_ = part.end;
  std::byte* const data = chunk.buffer->data();
  const int count = static_cast<int>(part.size());
  if (direction_ == Direction::send) {
    copy(data, part);
    check_mpi(MPI_Isend(data, count, MPI_BYTE, peer_, chunk_tag, global_.handle(), &chunk.request),
              "MPI_Isend");
  } else {
    check_mpi(MPI_Irecv(data, count, MPI_BYTE, peer_, chunk_tag, global_.handle(), &chunk.request),
              "MPI_Irecv");
  }
}

}  // namespace roundel
