#include "comm/health/flight_recorder.hpp"

#include <fmt/core.h>

namespace roundel {
namespace {

std::string describe_transfer(const FlightRecorder::Transfer& transfer) {
  if (transfer.number == 0) return {};
  std::string first = describe(transfer.name, transfer.kind);
  if (transfer.operations == 1) return first;
  return fmt::format("{} and {} more", first, transfer.operations - 1);
}

}  // namespace

const FlightRecorder::Transfer& FlightRecorder::launch(const protocol::Request& first,
                                                       std::size_t operations) {
  const std::lock_guard lock(mutex_);
  ++launched_.number;
  launched_.name = first.name;
  launched_.kind = first.signature.kind;
  launched_.operations = operations;
  return launched_;
}

void FlightRecorder::complete(const Transfer& transfer) {
  const std::lock_guard lock(mutex_);
  ++completions_;
  completed_ = transfer;
}

Activity FlightRecorder::read() const {
  const std::lock_guard lock(mutex_);
  return {launched_.number, completions_, describe_transfer(launched_),
          describe_transfer(completed_)};
}

std::string FlightRecorder::summary() const {
  const std::lock_guard lock(mutex_);
  const auto numbered = [](const Transfer& transfer) -> std::string {
    if (transfer.number == 0) return "nothing";
    return fmt::format("#{} {}", transfer.number, describe_transfer(transfer));
  };
  if (launched_.number == completed_.number) {
    return "last launched and completed " + numbered(launched_);
  }
  return fmt::format("last launched {}, last completed {}", numbered(launched_),
                     numbered(completed_));
}

}  // namespace roundel
