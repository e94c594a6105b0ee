// Tells every other rank that this one has failed.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "comm/transport/communicator.hpp"

namespace roundel {

struct Alarm {
  std::string message;
  std::vector<std::string> lost_hosts;
  bool is_abort = false;  ///< The program asked for it, so no rank need be dead.

  auto fields() { return std::tie(message, lost_hosts, is_abort); }
};

/// Best effort, and returns within a second even if the others are gone. Ranks that are known to
/// be `silent`, in ascending order, are left out.
void raise_alarm(const Communicator& job, Alarm alarm,
                 const std::vector<int>& silent = {}) noexcept;

/// Only looks, so any thread that may call MPI may call it.
bool alarm_is_waiting(const Communicator& job);
std::optional<Alarm> receive_alarm(const Communicator& job);

}  // namespace roundel
