// Memory that the ranks of one machine all map, with one part for each rank.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "comm/transport/communicator.hpp"

namespace roundel {

class SharedMemory {
 public:
  struct Attempt {
    std::shared_ptr<SharedMemory> memory;  ///< It is null on all members or on none.
    std::string failure;
  };

  /// Collective. The parts are zeroed and fully reserved, so touching them cannot raise SIGBUS,
  /// and the file is already unlinked, so nothing outlives the processes.
  static Attempt create(const Communicator& members, std::size_t part_bytes);

  SharedMemory(std::byte* base, std::size_t stride, int parts)
      : base_(base), stride_(stride), parts_(parts) {}
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  std::byte* part(int member) const { return base_ + stride_ * member; }

 private:
  std::byte* base_;
  std::size_t stride_;
  int parts_;
};

}  // namespace roundel
