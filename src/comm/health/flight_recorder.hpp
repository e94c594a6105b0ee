// The flight recorder: what this rank last launched and completed, for the report of a failure. Any
// thread may call it. Its lock is never held during a call to MPI or CUDA, so it can be read even
// when the engine is stuck.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <mutex>
#include <string>

#include "comm/protocol/request.hpp"
#include "roundel/context.hpp"

namespace roundel {

class FlightRecorder {
 public:
  struct Transfer {
    std::uint64_t number = 0;  ///< It counts from 1, equally on all ranks.
    std::string name;          ///< The name of its first operation.
    protocol::Kind kind = protocol::Kind::barrier;
    std::size_t operations = 0;
  };

  /// Only the launching thread may use the result, and only until its next launch.
  const Transfer& launch(const protocol::Request& first, std::size_t operations) {
    const std::lock_guard lock(mutex_);
    ++launched_.number;
    launched_.name = first.name;
    launched_.kind = first.signature.kind;
    launched_.operations = operations;
    return launched_;
  }

  void complete(const Transfer& transfer) {
    const std::lock_guard lock(mutex_);
    ++completions_;
    completed_ = transfer;
  }

  Activity read() const {
    const std::lock_guard lock(mutex_);
    return {launched_.number, completions_, describe_transfer(launched_),
            describe_transfer(completed_)};
  }

  /// Returns a text such as `last launched #8 allreduce "b", last completed #7 allreduce "a"`.
  std::string summary() const {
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

 private:
  static std::string describe_transfer(const Transfer& transfer) {
    if (transfer.number == 0) return {};
    std::string first = describe(transfer.name, transfer.kind);
    if (transfer.operations == 1) return first;
    return fmt::format("{} and {} more", first, transfer.operations - 1);
  }

  mutable std::mutex mutex_;
  Transfer launched_;
  Transfer completed_;
  std::uint64_t completions_ = 0;
};

}  // namespace roundel
