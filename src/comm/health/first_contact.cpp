#include "comm/health/first_contact.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "comm/health/failure_handler.hpp"
#include "comm/health/turns.hpp"
#include "comm/health/watchdog.hpp"
#include "comm/transport/mpi_error.hpp"
#include "comm/transport/requests.hpp"
#include "comm/transport/topology.hpp"

namespace roundel {
namespace {

/// Open MPI takes turns among the interfaces that it believes to work, so one message proves
/// little.
constexpr int contact_barriers = 8;
constexpr Duration shortest_contact_limit = std::chrono::seconds(5);

/// "eth0 10.0.0.1, docker0 172.17.0.1".
std::string describe_interfaces() {
  std::vector<std::string> found;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return "unknown";
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    if ((each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    std::array<char, INET_ADDRSTRLEN> address{};
    ::inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr,
                address.data(), address.size());
    found.push_back(fmt::format("{} {}", each->ifa_name, address.data()));
  }
  ::freeifaddrs(first);
  return found.empty() ? "none" : describe_list(found);
}

/// The watchdog keeps the time, so that a call into MPI which does not return is reported too.
class ContactDeadline final : public Supervisor {
 public:
  ContactDeadline(int rank, Options options)
      : rank_(rank),
        options_(std::move(options)),
        watchdog_(options_, [this](Watchdog::Silence silence) { review(silence); }) {}

  Duration spin_time() const override { return {}; }
  void check(Duration, const std::vector<int>&) override {
    if (has_given_up_) throw CommunicationError(cause_);
  }

 private:
  void review(Watchdog::Silence silence) {
    const Duration limit = std::max(longest_call(options_), shortest_contact_limit);
    if (silence.has_just_reached(limit + turn_to_speak(rank_))) {
      cause_ =
          fmt::format("gave up ({}): {}", longest_call_name(options_), describe_wait(silence.now));
      log_.write(LogLevel::error, cause_);
      call_failure_handler(options_, {cause_, /*found_here=*/true, {}}, log_);
      has_given_up_ = true;
    } else if (speaks_for_many(rank_) && silence.now < limit &&
               silence.has_just_reached(first_contact_warning(options_))) {
      log_.write(LogLevel::warning, describe_wait(silence.now));
    }
  }

  std::string describe_wait(Duration waited) const {
    return fmt::format(
        "waited {} at start-up for the first contact between the hosts, though every rank has "
        "started MPI. The interfaces of {} are: {}. {}",
        describe_duration(waited), escape_controls(find_host_name(options_.host_name)),
        describe_interfaces(), first_contact_advice);
  }

  const int rank_;
  const Options options_;
  const Log log_{rank_, options_.log_level};
  std::string cause_;  ///< Set before `has_given_up_`.
  std::atomic<bool> has_given_up_{false};
  Watchdog watchdog_;
};

/// The other programs of `mpirun a : b` may have started MPI without Roundel.
bool launched_with_other_programs() {
  const char* programs = std::getenv("OMPI_NUM_APP_CTX");
  return programs != nullptr && std::atoi(programs) > 1;
}

}  // namespace

void make_first_contact(const Options& given) {
  int rank = 0;
  int size = 0;
  check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size), "MPI_Comm_size");
  if (size == 1 || launched_with_other_programs()) return;
  ContactDeadline deadline(rank, resolve_settings(given, process_environment()).options);
  Requests requests(deadline, nullptr);
  for (int barrier = 0; barrier < contact_barriers; ++barrier) {
    check_mpi(MPI_Ibarrier(MPI_COMM_WORLD, requests.add()), "MPI_Ibarrier");
    requests.wait();
  }
  deadline.check({}, {});  // A failure that has been reported stands.
}

}  // namespace roundel
