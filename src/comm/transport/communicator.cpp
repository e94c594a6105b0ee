#include "comm/transport/communicator.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <new>
#include <numeric>
#include <set>
#include <utility>

namespace roundel {
namespace {

/// Makes one call to MPI, which may hang, and checks its status.
template <class Call>
void call_mpi(WaitPolicy& wait_policy, const char* name, Call call) {
  may_hang(wait_policy, [&] { check_mpi(call(), name); });
}

int mpi_count(std::size_t count) {
  if (count > INT_MAX) throw CommunicationError("a message is larger than MPI can send");
  return static_cast<int>(count);
}

}  // namespace

void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw CommunicationError(std::string(call) + " failed: " + text.data());
}

Requests::~Requests() {
  // MPI may still use the buffers of requests that never completed, so they are leaked.
  if (!requests_.empty()) new (std::nothrow) std::shared_ptr<void>(std::move(buffers_));
}

MPI_Request* Requests::add(int peer) {
  peers_.push_back(peer);
  return &requests_.emplace_back(MPI_REQUEST_NULL);
}

bool Requests::test() {
  // Each call polls the network once, and an exchange needs several polls. Sleeping after each one
  // would slow the transfer down.
  constexpr int passes = 4;
  int complete = 0;
  for (int pass = 0; pass < passes && complete == 0; ++pass) {
    call_mpi(wait_policy_, "MPI_Testall", [&] {
      return MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &complete,
                         MPI_STATUSES_IGNORE);
    });
  }
  return complete != 0;
}

void Requests::wait() {
  poll_until(
      wait_policy_, [&] { return test(); }, [&] { return late_peers(); });
  requests_.clear();
  peers_.clear();
}

std::vector<int> Requests::late_peers() const {
  std::set<int> late;
  for (std::size_t index = 0; index < requests_.size(); ++index) {
    int complete = 0;
    may_hang(wait_policy_,
             [&] { MPI_Request_get_status(requests_[index], &complete, MPI_STATUS_IGNORE); });
    if (complete == 0 && peers_[index] != unknown_peer) late.insert(peers_[index]);
  }
  return {late.begin(), late.end()};
}

Communicator::Communicator(MPI_Comm handle, std::vector<int> global_ranks, WaitPolicy& wait_policy)
    : handle_(handle), global_ranks_(std::move(global_ranks)), wait_policy_(&wait_policy) {
  check_mpi(MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  check_mpi(MPI_Comm_rank(handle_, &rank_), "MPI_Comm_rank");
}

Communicator Communicator::duplicate(MPI_Comm parent, WaitPolicy& wait_policy) {
  int size = 0;
  check_mpi(MPI_Comm_size(parent, &size), "MPI_Comm_size");
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);

  const auto copy = std::make_shared<MPI_Comm>();
  Requests requests(wait_policy, copy);
  check_mpi(MPI_Comm_idup(parent, copy.get(), requests.add()), "MPI_Comm_idup");
  requests.wait();
  return {*copy, std::move(ranks), wait_policy};
}

namespace {

int create_group_of(MPI_Comm parent, const std::vector<int>& members, int tag, MPI_Comm& created) {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group chosen = MPI_GROUP_NULL;
  check_mpi(MPI_Comm_group(parent, &all), "MPI_Comm_group");
  check_mpi(MPI_Group_incl(all, mpi_count(members.size()), members.data(), &chosen),
            "MPI_Group_incl");
  const int status = MPI_Comm_create_group(parent, chosen, tag, &created);
  MPI_Group_free(&chosen);
  MPI_Group_free(&all);
  return status;
}

}  // namespace

Communicator Communicator::create_group(const std::vector<int>& members, int tag) const {
  MPI_Comm created = MPI_COMM_NULL;
  call_mpi(*wait_policy_, "MPI_Comm_create_group",
           [&] { return create_group_of(handle_, members, tag, created); });
  return {created, members, *wait_policy_};
}

Communicator Communicator::create_group_aside(const std::vector<int>& members) const {
  // Open MPI sends messages with this tag, so the driver's own must not use it.
  constexpr int tag = 909;
  MPI_Comm created = MPI_COMM_NULL;
  check_mpi(create_group_of(handle_, members, tag, created), "MPI_Comm_create_group");
  return {created, members, *wait_policy_};
}

int Communicator::first_rank_on_machine() const {
  MPI_Comm machine = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(handle_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine),
            "MPI_Comm_split_type");
  int first = global_ranks_[rank_];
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
    std::string mine;
    int my_size;
    std::string all{};
    std::vector<int> sizes{}, offsets{};
  };
  const auto buffers = std::make_shared<Buffers>(Buffers{bytes, mpi_count(bytes.size())});
  std::string& all = buffers->all;
  std::vector<int>& sizes = buffers->sizes;
  std::vector<int>& offsets = buffers->offsets;
  sizes.resize(rank_ == 0 ? size() : 0);

  Requests requests(*wait_policy_, buffers);
  call_mpi(*wait_policy_, "MPI_Igather", [&] {
    return MPI_Igather(&buffers->my_size, 1, MPI_INT, sizes.data(), 1, MPI_INT, 0, handle_,
                       requests.add());
  });
  requests.wait();
  std::size_t total = 0;
  for (const int part : sizes) {
    offsets.push_back(mpi_count(total));
    total += part;
  }
  all.resize(total);
  call_mpi(*wait_policy_, "MPI_Igatherv", [&] {
    return MPI_Igatherv(buffers->mine.data(), buffers->my_size, MPI_BYTE, all.data(), sizes.data(),
                        offsets.data(), MPI_BYTE, 0, handle_, requests.add());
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
  Requests requests(*wait_policy_, buffers);
  ibroadcast(std::as_writable_bytes(std::span(&length, 1)), 0, requests);
  requests.wait();
  content.resize(length);
  ibroadcast(std::as_writable_bytes(std::span(content)), 0, requests);
  requests.wait();
  return std::move(content);
}

void Communicator::allreduce_and(std::span<std::uint64_t> words) const {
  const auto buffer = std::make_shared<std::vector<std::uint64_t>>(words.begin(), words.end());
  Requests requests(*wait_policy_, buffer);
  // With only two members, a late one can only be the other.
  MPI_Request* request = size() == 2 ? requests.add(global_ranks_[1 - rank_]) : requests.add();
  call_mpi(*wait_policy_, "MPI_Iallreduce", [&] {
    return MPI_Iallreduce(MPI_IN_PLACE, buffer->data(), mpi_count(words.size()), MPI_UINT64_T,
                          MPI_BAND, handle_, request);
  });
  requests.wait();
  std::copy(buffer->begin(), buffer->end(), words.begin());
}

void Communicator::iallreduce_sum(std::span<const std::byte> terms, std::byte* sums,
                                  std::size_t width, Requests& requests) const {
  call_mpi(*wait_policy_, "MPI_Iallreduce", [&] {
    return MPI_Iallreduce(terms.data(), sums, mpi_count(terms.size() / width),
                          width == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, handle_,
                          requests.add());
  });
}

void Communicator::ibroadcast(std::span<std::byte> bytes, int root, Requests& requests) const {
  call_mpi(*wait_policy_, "MPI_Ibcast", [&] {
    return MPI_Ibcast(bytes.data(), mpi_count(bytes.size()), MPI_BYTE, root, handle_,
                      requests.add());
  });
}

void Communicator::isendrecv(int peer, std::span<const std::byte> outgoing,
                             std::span<std::byte> incoming, Requests& requests, int tag) const {
  if (!incoming.empty()) {
    call_mpi(*wait_policy_, "MPI_Irecv", [&] {
      return MPI_Irecv(incoming.data(), mpi_count(incoming.size()), MPI_BYTE, peer, tag, handle_,
                       requests.add(global_ranks_[peer]));
    });
  }
  if (!outgoing.empty()) {
    call_mpi(*wait_policy_, "MPI_Isend", [&] {
      return MPI_Isend(outgoing.data(), mpi_count(outgoing.size()), MPI_BYTE, peer, tag, handle_,
                       requests.add(global_ranks_[peer]));
    });
  }
}

// Over TCP, Open MPI sends 64 KiB or more by its rendezvous protocol. The receiver's
// acknowledgement queues behind its own data, so the two directions take turns, and a link delivers
// only 60 to 80% of its rate.
void Communicator::isendrecv_eager(int peer, std::span<const std::byte> outgoing,
                                   std::span<std::byte> incoming, Requests& requests,
                                   int tag) const {
  constexpr std::size_t eager_bytes = std::size_t{63} << 10;
  const auto take_message = [](auto& bytes) {
    const auto first = bytes.first(std::min(bytes.size(), +eager_bytes));
    bytes = bytes.subspan(first.size());
    return first;
  };
  while (!outgoing.empty() || !incoming.empty()) {
    isendrecv(peer, take_message(outgoing), take_message(incoming), requests, tag);
  }
}

}  // namespace roundel
