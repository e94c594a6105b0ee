#include "comm/transport/control_channel.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/wire.hpp"

namespace roundel {
namespace {

// These limits keep a notice short enough to leave without waiting for its receiver.
constexpr std::size_t max_message_bytes = 2000;
constexpr std::size_t max_lost_hosts = 8;
constexpr std::size_t max_unresponsive_runs = 32;

/// One rank's part in spreading an abort notice.
class NoticeRelay {
 public:
  NoticeRelay(const Communicator& global, AbortNotice notice, const NoticeOptions& options)
      : global_(global),
        options_(options),
        channel_(global, ControlChannel::Tag::abort_notice),
        notice_(std::move(notice)),
        unresponsive_(notice_.unresponsive),
        lowest_origin_(notice_.origin) {
    notice_.message.resize(std::min(notice_.message.size(), max_message_bytes));
    notice_.lost_hosts.resize(std::min(notice_.lost_hosts.size(), max_lost_hosts));
    if (!unresponsive_.empty())
      notice_.unresponsive = unresponsive_.split(max_unresponsive_runs)[0];
    if (hears_second_hand(global.rank(), notice_.origin, global.size())) {
      awaited_ = neighbours_of(global.rank(), global.size());
    }
    std::erase_if(awaited_,
                  [&](int rank) { return rank == notice_.sender || unresponsive_.contains(rank); });
  }

  void flood() {
    std::vector<int> targets = flood_targets(global_.rank(), notice_.origin, global_.size());
    for (const int other : options_.others) {
      if (std::ranges::count(targets, other) == 0) targets.push_back(other);
    }
    send(targets);
  }

  // Only one rank need tell all. An origin leaves that to a lower one that it hears of, so an error
  // on all ranks at once costs N messages and not N squared.
  void reach_all() {
    using std::chrono::milliseconds;
    const int rank = global_.rank();
    // A rank that is computing accepts a new connection only at its next heartbeat.
    const Duration sending_time = std::chrono::seconds(2) + milliseconds(global_.size());
    if (notice_.origin == rank && rank != 0) {
      wait(wait_check_period, [&] { return lowest_origin_ < rank; });
    }
    if (notice_.origin != rank || lowest_origin_ < rank) {
      // If that origin dies first, the lowest ranks are the first to take its place.
      const auto place = static_cast<int>(std::bit_width(static_cast<unsigned>(rank)));
      wait(sending_time + std::chrono::seconds(1) + milliseconds(250) * place,
           [&] { return notice_.all_are_told; });
    }
    if (notice_.all_are_told) return;
    const std::vector<int> all = RankSet::range(0, global_.size()).list();
    send(all);
    wait(sending_time, [&] { return channel_.has_sent_all(); });
    notice_.all_are_told = true;
    send(all);
  }

  // A neighbour that is waiting sends its copy almost at once, and should not find that this
  // process has exited. One that is frozen must not hold the error back, so that wait is short.
  std::vector<int> finish() {
    wait(std::chrono::seconds(1), [&] { return channel_.has_sent_all(); });
    wait(2 * wait_check_period, [&] { return awaited_.empty(); });
    return awaited_;
  }

 private:
  void send(const std::vector<int>& targets) {
    const std::string bytes = wire::encode(notice_);
    for (const int target : targets) {
      global_.wait_policy().mark_progress();
      if (target != global_.rank() && !unresponsive_.contains(target)) channel_.send(target, bytes);
    }
  }

  void wait(Duration limit, const std::function<bool()>& done) {
    poll_for_at_most(limit, [&] {
      global_.wait_policy().mark_progress();
      if (options_.meanwhile) options_.meanwhile();
      while (const std::optional<AbortNotice> copy = receive_abort_notice(global_)) {
        std::erase(awaited_, copy->sender);
        lowest_origin_ = std::min(lowest_origin_, copy->origin);
        notice_.all_are_told |= copy->all_are_told;
      }
      return done();
    });
  }

  const Communicator& global_;
  const NoticeOptions& options_;
  ControlChannel channel_;
  AbortNotice notice_;
  RankSet unresponsive_;  ///< The notice may have room for only some of them.
  int lowest_origin_;
  std::vector<int> awaited_;
};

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

std::vector<int> send_abort_notice(const Communicator& global, AbortNotice notice,
                                   const NoticeOptions& options) noexcept {
  try {
    NoticeRelay relay(global, std::move(notice), options);
    relay.flood();
    if (options.must_reach_all) relay.reach_all();
    return relay.finish();
  } catch (const std::exception&) {
    return {};  // Ranks that were not reached give up by their own deadline.
  }
}

void discard_abort_notices(const Communicator& global, std::vector<int> awaited) noexcept {
  try {
    ControlChannel channel(global, ControlChannel::Tag::abort_notice);
    poll_for_at_most(std::chrono::seconds(1), [&] {
      while (const std::optional<ControlChannel::Message> copy = channel.receive()) {
        std::erase(awaited, copy->sender);
      }
      return awaited.empty();
    });
  } catch (const std::exception&) {
    // MPI itself has failed, so it will not be finalised cleanly either.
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
