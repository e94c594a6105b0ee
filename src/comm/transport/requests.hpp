// MPI requests that complete together.
#pragma once

#include <mpi.h>

#include <memory>
#include <vector>

#include "comm/transport/mpi_error.hpp"
#include "comm/transport/patience.hpp"

namespace roundel {

/// may_hang() for one call to MPI, which returns its error code.
template <class Call>
void call_mpi(Supervisor& supervisor, const char* name, Call call) {
  may_hang(supervisor, [&] { check_mpi(call(), name); });
}

class Requests {
 public:
  /// `buffers` owns all memory that the requests touch. MPI cannot take back a collective or a
  /// matched message, so if a wait is abandoned that memory is never freed.
  Requests(Supervisor& supervisor, std::shared_ptr<void> buffers);
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;
  ~Requests();

  /// The place for a request that is about to start. `peer` is the job rank at its other end.
  MPI_Request* add(int peer = unknown_peer);
  void wait();
  /// Lets MPI advance, these requests and all others, without waiting.
  bool test();

 private:
  static constexpr int unknown_peer = -1;

  std::vector<int> late_peers() const;

  Supervisor& supervisor_;
  std::shared_ptr<void> buffers_;
  std::vector<MPI_Request> requests_;
  std::vector<int> peers_;
};

}  // namespace roundel
