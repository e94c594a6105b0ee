// Simulates an MPI that takes device memory, through the profiling interface. Like a real one it
// knows nothing of streams: it uses whatever the memory holds, whenever it gets to it.
#include <mpi.h>

#include "support/gpu_double/machine.hpp"

using namespace roundel::gpu_double;

namespace {

void* usable_by_mpi(const char* call, const void* data, int count, MPI_Datatype type) {
  Machine& state = machine();
  if (count == 0 || !state.device_memory.covers(data)) return const_cast<void*>(data);
  if (!state.settings.cuda_aware_mpi) {
    violation(std::string(call) + " was given device memory, but this MPI is not CUDA-aware");
  }
  int element_bytes = 0;
  PMPI_Type_size(type, &element_bytes);
  const Lock lock(state.mutex);
  state.touch(call);
  ++state.counters.device_mpi_messages;
  return state.reach(call, data, static_cast<std::size_t>(count) * element_bytes);
}

}  // namespace

extern "C" int MPIX_Query_cuda_support() { return machine().settings.cuda_aware_mpi ? 1 : 0; }

int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request* request) {
  return PMPI_Isend(usable_by_mpi("MPI_Isend", buf, count, datatype), count, datatype, dest, tag,
                    comm, request);
}

int MPI_Irecv(void* buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request* request) {
  return PMPI_Irecv(usable_by_mpi("MPI_Irecv", buf, count, datatype), count, datatype, source, tag,
                    comm, request);
}
