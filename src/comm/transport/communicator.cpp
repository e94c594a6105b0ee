#include "comm/transport/communicator.hpp"

#include <algorithm>
#include <climits>
#include <numeric>
#include <utility>

#include "base/wire.hpp"
#include "comm/transport/mpi_error.hpp"

namespace roundel {
namespace {

int mpi_count(std::size_t count) {
  if (count > INT_MAX) throw CommunicationError("a message is larger than MPI can send");
  return static_cast<int>(count);
}

}  // namespace

Communicator::Communicator(MPI_Comm handle, std::vector<int> job_ranks, Supervisor& supervisor)
    : handle_(handle), job_ranks_(std::move(job_ranks)), supervisor_(&supervisor) {
  check_mpi(MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  check_mpi(MPI_Comm_rank(handle_, &rank_), "MPI_Comm_rank");
}

Communicator::Communicator(Communicator&& other) noexcept
    : handle_(std::exchange(other.handle_, MPI_COMM_NULL)),
      rank_(other.rank_),
      job_ranks_(std::move(other.job_ranks_)),
      supervisor_(other.supervisor_) {}

Communicator Communicator::duplicate(MPI_Comm parent, Supervisor& supervisor) {
  int size = 0;
  check_mpi(MPI_Comm_size(parent, &size), "MPI_Comm_size");
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);

  const auto copy = std::make_shared<MPI_Comm>();
  Requests requests(supervisor, copy);
  check_mpi(MPI_Comm_idup(parent, copy.get(), requests.add()), "MPI_Comm_idup");
  requests.wait();
  return {*copy, std::move(ranks), supervisor};
}

Communicator Communicator::subset(const std::vector<int>& members, int tag) const {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group chosen = MPI_GROUP_NULL;
  MPI_Comm created = MPI_COMM_NULL;
  check_mpi(MPI_Comm_group(handle_, &all), "MPI_Comm_group");
  check_mpi(MPI_Group_incl(all, mpi_count(members.size()), members.data(), &chosen),
            "MPI_Group_incl");
  call_mpi(*supervisor_, "MPI_Comm_create_group",
           [&] { return MPI_Comm_create_group(handle_, chosen, tag, &created); });
  MPI_Group_free(&chosen);
  MPI_Group_free(&all);
  return {created, members, *supervisor_};
}

int Communicator::first_rank_on_machine() const {
  MPI_Comm machine = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(handle_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine),
            "MPI_Comm_split_type");
  int first = job_ranks_[rank_];
  check_mpi(MPI_Bcast(&first, 1, MPI_INT, 0, machine), "MPI_Bcast");
  MPI_Comm_free(&machine);
  return first;
}

void Communicator::release() noexcept {
  if (handle_ != MPI_COMM_NULL) MPI_Comm_free(&handle_);
}

std::vector<std::string> Communicator::gather(const std::string& bytes) const {
  if (size() == 1) return {bytes};
  struct Buffers {
    std::string mine, all;
    int my_size = 0;
    std::vector<int> sizes, offsets;
  };
  const auto buffers = std::make_shared<Buffers>();
  std::string& mine = buffers->mine;
  std::string& all = buffers->all;
  int& my_size = buffers->my_size;
  std::vector<int>& sizes = buffers->sizes;
  std::vector<int>& offsets = buffers->offsets;
  mine = bytes;
  my_size = mpi_count(bytes.size());
  sizes.resize(rank_ == 0 ? size() : 0);

  Requests requests(*supervisor_, buffers);
  call_mpi(*supervisor_, "MPI_Igather", [&] {
    return MPI_Igather(&my_size, 1, MPI_INT, sizes.data(), 1, MPI_INT, 0, handle_, requests.add());
  });
  requests.wait();
  std::size_t total = 0;
  for (const int part : sizes) {
    offsets.push_back(mpi_count(total));
    total += part;
  }
  all.resize(total);
  call_mpi(*supervisor_, "MPI_Igatherv", [&] {
    return MPI_Igatherv(mine.data(), my_size, MPI_BYTE, all.data(), sizes.data(), offsets.data(),
                        MPI_BYTE, 0, handle_, requests.add());
  });
  requests.wait();

  std::vector<std::string> parts;
  parts.reserve(sizes.size());
  for (std::size_t member = 0; member < sizes.size(); ++member) {
    parts.push_back(all.substr(offsets[member], sizes[member]));
  }
  return parts;
}

std::string Communicator::broadcast(std::string bytes) const {
  if (size() == 1) return bytes;
  const auto buffers =
      std::make_shared<std::pair<int, std::string>>(mpi_count(bytes.size()), std::move(bytes));
  int& length = buffers->first;
  std::string& content = buffers->second;
  Requests requests(*supervisor_, buffers);
  call_mpi(*supervisor_, "MPI_Ibcast",
           [&] { return MPI_Ibcast(&length, 1, MPI_INT, 0, handle_, requests.add()); });
  requests.wait();
  content.resize(length);
  call_mpi(*supervisor_, "MPI_Ibcast", [&] {
    return MPI_Ibcast(content.data(), length, MPI_BYTE, 0, handle_, requests.add());
  });
  requests.wait();
  return std::move(content);
}

std::vector<std::string> Communicator::allgather(const std::string& bytes) const {
  return wire::decode<std::vector<std::string>>(broadcast(wire::encode(gather(bytes))));
}

void Communicator::and_together(std::span<std::uint64_t> words) const {
  const auto buffer = std::make_shared<std::vector<std::uint64_t>>(words.begin(), words.end());
  Requests requests(*supervisor_, buffer);
  // Between two members the late one is known.
  MPI_Request* request = size() == 2 ? requests.add(job_ranks_[1 - rank_]) : requests.add();
  call_mpi(*supervisor_, "MPI_Iallreduce", [&] {
    return MPI_Iallreduce(MPI_IN_PLACE, buffer->data(), mpi_count(words.size()), MPI_UINT64_T,
                          MPI_BAND, handle_, request);
  });
  requests.wait();
  std::copy(buffer->begin(), buffer->end(), words.begin());
}

void Communicator::start_sum(std::span<std::byte> values, std::size_t width,
                             Requests& requests) const {
  call_mpi(*supervisor_, "MPI_Iallreduce", [&] {
    return MPI_Iallreduce(MPI_IN_PLACE, values.data(), mpi_count(values.size() / width),
                          width == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, handle_,
                          requests.add());
  });
}

void Communicator::swap_with(int peer, std::span<const std::byte> outgoing,
                             std::span<std::byte> incoming, Requests& requests) const {
  constexpr int tag = 0;
  if (!incoming.empty()) {
    call_mpi(*supervisor_, "MPI_Irecv", [&] {
      return MPI_Irecv(incoming.data(), mpi_count(incoming.size()), MPI_BYTE, peer, tag, handle_,
                       requests.add(job_ranks_[peer]));
    });
  }
  if (!outgoing.empty()) {
    call_mpi(*supervisor_, "MPI_Isend", [&] {
      return MPI_Isend(outgoing.data(), mpi_count(outgoing.size()), MPI_BYTE, peer, tag, handle_,
                       requests.add(job_ranks_[peer]));
    });
  }
}

// Over TCP, Open MPI asks before it sends 64 KiB or more. The answer queues behind the peer's own
// data, so the two directions take turns, and a link delivers only 60 to 80% of its rate.
void Communicator::swap_in_pieces(int peer, std::span<const std::byte> outgoing,
                                  std::span<std::byte> incoming, Requests& requests) const {
  constexpr std::size_t piece_bytes = std::size_t{63} << 10;
  const auto take_piece = [](auto& bytes) {
    const auto first = bytes.first(std::min(bytes.size(), +piece_bytes));
    bytes = bytes.subspan(first.size());
    return first;
  };
  while (!outgoing.empty() || !incoming.empty()) {
    swap_with(peer, take_piece(outgoing), take_piece(incoming), requests);
  }
}

}  // namespace roundel
