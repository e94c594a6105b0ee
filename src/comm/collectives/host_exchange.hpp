// Moves parcels of host memory between all ranks: through staging if they are one neighbourhood,
// and otherwise by MPI messages. Both work in bounded steps, so parcels may have any size.
#pragma once

#include <memory>
#include <vector>

#include "comm/transport/fabric.hpp"
#include "runtime/parcels.hpp"

namespace roundel {

class HostExchange {
 public:
  explicit HostExchange(Fabric& fabric) : fabric_(fabric) {}

  /// Both leave out a rank's parcel to itself.
  void through_staging(const Parcels& parcels);
  void through_mpi(const Parcels& parcels);

 private:
  Fabric& fabric_;
  /// MPI never touches the caller's memory, so that a failed operation can give it back.
  std::shared_ptr<std::vector<std::byte>> messages_ = std::make_shared<std::vector<std::byte>>();
};

}  // namespace roundel
