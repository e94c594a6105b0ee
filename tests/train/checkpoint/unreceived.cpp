// Preloaded into `train`, this says at MPI_Finalize whether a message on MPI_COMM_WORLD is still
// unreceived. Open MPI's shared memory would let that pass, but UCX and MPICH do not.
#include <mpi.h>

#include <cstdio>

extern "C" int MPI_Finalize() {
  PMPI_Barrier(MPI_COMM_WORLD);
  int found = 0;
  for (int probe = 0; probe < 100 && found == 0; ++probe) {
    PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }
  std::fputs(found != 0 ? "a message is unreceived\n" : "every message was received\n", stderr);
  return PMPI_Finalize();
}
