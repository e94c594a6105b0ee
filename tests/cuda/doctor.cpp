// `roundel doctor`, to be linked with the double.
#include "roundel/doctor/doctor.hpp"

#include <mpi.h>

#include "roundel/launch.hpp"

int main() {
  roundel::start_mpi();
  const bool is_sound = roundel::tool::run_doctor({}, /*json=*/false);
  MPI_Finalize();
  return is_sound ? 0 : 1;
}
