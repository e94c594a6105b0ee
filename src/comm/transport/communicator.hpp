// An MPI communicator that the library owns, with the small exchanges that control needs. All are
// collective, supervised, and for one thread at a time.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "comm/transport/patience.hpp"
#include "comm/transport/requests.hpp"

namespace roundel {

class Communicator {
 public:
  /// Its ranks become the job's ranks.
  static Communicator duplicate(MPI_Comm parent, Supervisor& supervisor);
  Communicator(Communicator&& other) noexcept;
  Communicator& operator=(Communicator&&) = delete;
  /// Frees the MPI object only through release(), which a failed job must not call.
  ~Communicator() = default;

  /// From the job's communicator, one of `members` in that order; each of them makes this call.
  /// MPI cannot do this without blocking, so call it only just after a supervised exchange has
  /// shown all ranks to be present.
  Communicator subset(const std::vector<int>& members, int tag) const;
  /// The lowest job rank that MPI says can share memory with this one. Blocks, like subset().
  int first_rank_on_machine() const;
  void release() noexcept;

  MPI_Comm handle() const { return handle_; }
  Supervisor& supervisor() const { return *supervisor_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(job_ranks_.size()); }
  const std::vector<int>& job_ranks() const { return job_ranks_; }

  /// Every member's bytes, on member 0 only.
  std::vector<std::string> gather(const std::string& bytes) const;
  /// Member 0's bytes.
  std::string broadcast(std::string bytes) const;
  std::vector<std::string> allgather(const std::string& bytes) const;
  void and_together(std::span<std::uint64_t> words) const;
  /// Starts a send and a receive with one member, leaving out an empty one. Each is under 2 GiB.
  void swap_with(int peer, std::span<const std::byte> outgoing, std::span<std::byte> incoming,
                 Requests& requests) const;
  /// The same for host memory, in messages that MPI sends without a handshake. Both sides must
  /// give the exact sizes.
  void swap_in_pieces(int peer, std::span<const std::byte> outgoing, std::span<std::byte> incoming,
                      Requests& requests) const;
  /// Starts MPI's own sum, in place, of floats that are `width` bytes wide.
  void start_sum(std::span<std::byte> values, std::size_t width, Requests& requests) const;

 private:
  Communicator(MPI_Comm handle, std::vector<int> job_ranks, Supervisor& supervisor);

  MPI_Comm handle_;
  int rank_ = 0;
  std::vector<int> job_ranks_;
  Supervisor* supervisor_;
};

}  // namespace roundel
