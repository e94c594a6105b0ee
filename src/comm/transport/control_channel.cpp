#include "comm/transport/control_channel.hpp"

#include <algorithm>

#include "base/wire.hpp"

namespace roundel {
namespace {

// These limits keep a notice short enough to leave without waiting for its receiver.
constexpr std::size_t max_message_bytes = 2000;
constexpr std::size_t max_lost_hosts = 8;
constexpr std::size_t max_unresponsive_runs = 32;

}  // namespace

ControlChannel::~ControlChannel() {
  for (std::unique_ptr<Outgoing>& message : outgoing_) std::ignore = message.release();
}

void ControlChannel::send(int peer, const std::string& bytes) {
  Outgoing& message = *outgoing_.emplace_back(std::make_unique<Outgoing>());
  message.bytes = bytes;
  // A send to a dead peer may fail, which must not keep the message from the others.
  const int code = MPI_Isend(message.bytes.data(), static_cast<int>(bytes.size()), MPI_CHAR, peer,
                             tag_, global_.handle(), &message.request);
  if (code == MPI_SUCCESS) ++sent_;
}

bool ControlChannel::has_sent_all() {
  std::erase_if(outgoing_, [](const std::unique_ptr<Outgoing>& message) {
    int sent = 0;
    MPI_Test(&message->request, &sent, MPI_STATUS_IGNORE);
    return sent != 0;
  });
  return outgoing_.empty();
}

std::optional<ControlChannel::Message> ControlChannel::receive() {
  const std::optional<MPI_Status> status = probe();
  if (!status) return std::nullopt;
  int length = 0;
  MPI_Get_count(&*status, MPI_CHAR, &length);
  Message message{status->MPI_SOURCE, std::string(length, '\0')};
  check_mpi(MPI_Recv(message.bytes.data(), length, MPI_CHAR, message.sender, tag_, global_.handle(),
                     MPI_STATUS_IGNORE),
            "MPI_Recv");
  ++received_;
  return message;
}

std::optional<MPI_Status> ControlChannel::probe() const {
  int found = 0;
  MPI_Status status;
  // The first probe only pulls messages off the network.
  for (int attempt = 0; attempt < 2 && found == 0; ++attempt) {
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, tag_, global_.handle(), &found, &status), "MPI_Iprobe");
  }
  return found != 0 ? std::optional(status) : std::nullopt;
}

void send_abort_notice(const Communicator& global, AbortNotice notice,
                       const std::vector<int>& others,
                       const std::function<void()>& meanwhile) noexcept {
  try {
    const RankSet unresponsive = notice.unresponsive;
    const auto is_unresponsive = [&](int rank) { return unresponsive.contains(rank); };
    notice.message.resize(std::min(notice.message.size(), max_message_bytes));
    notice.lost_hosts.resize(std::min(notice.lost_hosts.size(), max_lost_hosts));
    if (!unresponsive.empty()) notice.unresponsive = unresponsive.split(max_unresponsive_runs)[0];
    const std::string bytes = wire::encode(notice);

    std::vector<int> targets = flood_targets(global.rank(), notice.origin, global.size());
    for (const int other : others) {
      if (std::ranges::count(targets, other) == 0) targets.push_back(other);
    }
    std::erase_if(targets, is_unresponsive);
    ControlChannel channel(global, ControlChannel::Tag::abort_notice);
    for (const int target : targets) channel.send(target, bytes);

    // The other copies are received too, so that no neighbour sends to a process that has exited,
    // and nothing is left for MPI_Finalize.
    std::vector<int> awaited;
    if (hears_second_hand(global.rank(), notice.origin, global.size())) {
      awaited = neighbours_of(global.rank(), global.size());
    }
    std::erase_if(awaited, is_unresponsive);
    std::erase(awaited, notice.sender);
    poll_for_at_most(std::chrono::seconds(1), [&] {
      global.wait_policy().mark_progress();
      if (meanwhile) meanwhile();
      while (!awaited.empty()) {
        const std::optional<ControlChannel::Message> copy = channel.receive();
        if (!copy) break;
        std::erase(awaited, copy->sender);
      }
      return channel.has_sent_all() && awaited.empty();
    });
  } catch (const std::exception&) {
    // Ranks that were not reached give up by their own deadline.
  }
}

bool has_abort_notice(const Communicator& global) {
  return ControlChannel(global, ControlChannel::Tag::abort_notice).has_message();
}

std::optional<AbortNotice> receive_abort_notice(const Communicator& global) {
  const std::optional<ControlChannel::Message> message =
      ControlChannel(global, ControlChannel::Tag::abort_notice).receive();
  if (!message) return std::nullopt;
  auto notice = wire::decode<AbortNotice>(message->bytes);
  notice.sender = message->sender;
  return notice;
}

}  // namespace roundel
