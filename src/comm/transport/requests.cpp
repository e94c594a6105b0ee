#include "comm/transport/requests.hpp"

#include <new>
#include <set>
#include <utility>

namespace roundel {

Requests::Requests(Supervisor& supervisor, std::shared_ptr<void> buffers)
    : supervisor_(supervisor), buffers_(std::move(buffers)) {}

Requests::~Requests() {
  if (!requests_.empty()) new (std::nothrow) std::shared_ptr<void>(std::move(buffers_));
}

MPI_Request* Requests::add(int peer) {
  peers_.push_back(peer);
  return &requests_.emplace_back(MPI_REQUEST_NULL);
}

bool Requests::test() {
  // Each call makes one pass over the network, and an exchange needs a few; a sleep after each
  // would set the pace of the transfer.
  constexpr int passes = 4;
  int complete = 0;
  for (int pass = 0; pass < passes && complete == 0; ++pass) {
    call_mpi(supervisor_, "MPI_Testall", [&] {
      return MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &complete,
                         MPI_STATUSES_IGNORE);
    });
  }
  return complete != 0;
}

void Requests::wait() {
  poll_until(
      supervisor_, [&] { return test(); }, [&] { return late_peers(); });
  requests_.clear();
  peers_.clear();
}

std::vector<int> Requests::late_peers() const {
  std::set<int> late;
  for (std::size_t index = 0; index < requests_.size(); ++index) {
    int complete = 0;
    may_hang(supervisor_,
             [&] { MPI_Request_get_status(requests_[index], &complete, MPI_STATUS_IGNORE); });
    if (complete == 0 && peers_[index] != unknown_peer) late.insert(peers_[index]);
  }
  return {late.begin(), late.end()};
}

}  // namespace roundel
