// The flight recorder: what this rank last launched and completed, for the report of a failure. Any
// thread may call it. Its lock is never held during a call to MPI or CUDA, so it can be read even
// when the engine is stuck.
#pragma once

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
  const Transfer& launch(const protocol::Request& first, std::size_t operations);
  void complete(const Transfer& transfer);

  Activity read() const;
  /// Returns a text such as `last launched #8 allreduce "b", last completed #7 allreduce "a"`.
  std::string summary() const;

 private:
  mutable std::mutex mutex_;
  Transfer launched_;
  Transfer completed_;
  std::uint64_t completions_ = 0;
};

}  // namespace roundel
