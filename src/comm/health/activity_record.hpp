// What a rank last launched and completed, kept for the moment when something goes wrong. Any
// thread may call it. Its lock is never held during a call to MPI or CUDA, so it can always be
// read.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "comm/protocol/request.hpp"
#include "roundel/context.hpp"

namespace roundel {

class ActivityRecord {
 public:
  struct Transfer {
    std::uint64_t number = 0;  ///< From 1, and equal on all ranks.
    std::string name;          ///< Of its first operation.
    protocol::Kind kind = protocol::Kind::barrier;
    std::size_t operations = 0;
  };

  /// The result is for the launching thread, until its next launch.
  const Transfer& launch(const protocol::Request& first, std::size_t operations);
  void complete(const Transfer& transfer);

  Activity read() const;
  /// `last launched #8 allreduce "b", last completed #7 allreduce "a"`.
  std::string summary() const;

 private:
  mutable std::mutex mutex_;
  Transfer launched_;
  Transfer completed_;
  std::uint64_t completions_ = 0;
};

}  // namespace roundel
