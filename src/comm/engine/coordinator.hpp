// Connects the protocol to the transport: runs a round of negotiation, and then the transfers that
// it launched. One thread at a time; the Engine decides which.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "comm/engine/device_flights.hpp"
#include "comm/engine/job.hpp"
#include "comm/engine/operation.hpp"
#include "comm/engine/round_trace.hpp"
#include "comm/engine/transfer.hpp"
#include "comm/protocol/arbiter.hpp"
#include "comm/protocol/negotiator.hpp"
#include "roundel/context.hpp"

namespace roundel::detail {

class Coordinator {
 public:
  /// Told of operations as they end, with their `error` set, and of what to add to the statistics.
  using Finish = std::function<void(std::span<const OperationPointer>, const Statistics&)>;

  Coordinator(Job& job, Finish finish);

  /// Empties `operations`.
  void accept(std::vector<OperationPointer>& operations);
  void close() { negotiator_.close(); }
  bool finished() const { return negotiator_.finished(); }
  /// How long to rest before the next round; nothing if this rank has no work.
  std::optional<Duration> pause() const { return negotiator_.pause(); }

  /// Blocks until every rank has joined the round. After a throw, only abandon() may follow, and
  /// the watchdog may still have to be told that the tensors are released.
  void run_round();
  /// Hands back the operations that have not ended, among nulls.
  std::vector<OperationPointer> abandon();

 private:
  void review();
  void report_stalls();
  void launch();
  void transfer(int contributors);
  void run_transfer(int contributors);
  void take_into_batch(protocol::Ticket ticket);
  void wind_down();
  void finish_batch(const Statistics& gained);
  std::vector<std::string> describe_work() const;

  Job& job_;
  Finish finish_;
  Transfers transfers_;
  DeviceFlights flights_;
  RoundTrace trace_{job_.timeline()};
  AwakeClock clock_;
  protocol::Negotiator negotiator_;
  std::optional<protocol::Arbiter> arbiter_;  ///< On rank 0.
  std::vector<OperationPointer> accepted_;    ///< By ticket.
  std::vector<protocol::Ticket> free_tickets_;

  // Kept from round to round for their capacity.
  protocol::Outcome outcome_;
  std::vector<std::uint64_t> words_;
  std::vector<const protocol::Signature*> ready_;
  std::vector<OperationPointer> batch_;
};

}  // namespace roundel::detail
