#include "comm/transport/post.hpp"

#include <tuple>

#include "comm/transport/mpi_error.hpp"

namespace roundel {

Post::~Post() {
  for (std::unique_ptr<Outgoing>& letter : outgoing_) std::ignore = letter.release();
}

void Post::send(int peer, const std::string& bytes) {
  Outgoing& letter = *outgoing_.emplace_back(std::make_unique<Outgoing>());
  letter.bytes = bytes;
  // A dead peer may fail its send; the others must still be tried.
  const int code = MPI_Isend(letter.bytes.data(), static_cast<int>(bytes.size()), MPI_CHAR, peer,
                             tag_, job_.handle(), &letter.request);
  if (code == MPI_SUCCESS) ++sent_;
}

bool Post::has_sent_all() {
  std::erase_if(outgoing_, [](const std::unique_ptr<Outgoing>& letter) {
    int sent = 0;
    MPI_Test(&letter->request, &sent, MPI_STATUS_IGNORE);
    return sent != 0;
  });
  return outgoing_.empty();
}

std::optional<Post::Letter> Post::receive() {
  const std::optional<MPI_Status> status = probe();
  if (!status) return std::nullopt;
  int length = 0;
  MPI_Get_count(&*status, MPI_CHAR, &length);
  Letter letter{status->MPI_SOURCE, std::string(length, '\0')};
  check_mpi(MPI_Recv(letter.bytes.data(), length, MPI_CHAR, letter.sender, tag_, job_.handle(),
                     MPI_STATUS_IGNORE),
            "MPI_Recv");
  ++received_;
  return letter;
}

std::optional<MPI_Status> Post::probe() const {
  int found = 0;
  MPI_Status status;
  // The first probe only pulls messages off the network.
  for (int attempt = 0; attempt < 2 && found == 0; ++attempt) {
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, tag_, job_.handle(), &found, &status), "MPI_Iprobe");
  }
  return found != 0 ? std::optional(status) : std::nullopt;
}

}  // namespace roundel
