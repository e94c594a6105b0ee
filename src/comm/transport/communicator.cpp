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

constexpr int control_tag = 908;
/// A control message starts with its length. What does not fit in this many bytes follows apart.
constexpr std::size_t control_head_bytes = 2048;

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

// These requests name no peer, since one that is late may only be waiting for its own subtree.
void Communicator::send(const std::vector<int>& members, const std::string& bytes) const {
  if (members.empty()) return;
  const auto message = std::make_shared<std::string>(wire::encode(bytes));
  const std::string_view whole = *message;
  const std::string_view head = whole.substr(0, control_head_bytes);
  Requests requests(*wait_policy_, message);
  for (const int member : members) {
    for (const std::string_view part : {head, whole.substr(head.size())}) {
      if (part.empty()) continue;
      call_mpi(*wait_policy_, "MPI_Isend", [&] {
        return MPI_Isend(part.data(), mpi_count(part.size()), MPI_BYTE, member, control_tag,
                         handle_, requests.add());
      });
    }
  }
  requests.wait();
}

std::string Communicator::receive(int member) const {
  const auto message = std::make_shared<std::string>(control_head_bytes, '\0');
  Requests requests(*wait_policy_, message);
  const auto receive_from = [&](std::size_t offset) {
    call_mpi(*wait_policy_, "MPI_Irecv", [&] {
      return MPI_Irecv(message->data() + offset, mpi_count(message->size() - offset), MPI_BYTE,
                       member, control_tag, handle_, requests.add());
    });
    requests.wait();
  };
  receive_from(0);
  std::uint64_t length = 0;
  std::string_view head = *message;
  wire::consume(head, length);
  message->resize(sizeof length + length);
  if (message->size() > control_head_bytes) receive_from(control_head_bytes);
  return message->substr(sizeof length);
}

std::string Communicator::broadcast(std::string bytes) const {
  const BinomialTree tree(size());
  if (rank_ != 0) bytes = receive(tree.parent(rank_));
  std::vector<int> children = tree.children(rank_);
  std::ranges::reverse(children);  // The last has the deepest subtree.
  send(children, bytes);
  return bytes;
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
