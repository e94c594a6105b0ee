// Leaks from inside libpng beside a running MPI. The suppressions must not hide that.
#include <mpi.h>
#include <png.h>

int main() {
  MPI_Init(nullptr, nullptr);
  // A stale pointer on the stack may keep one of them reachable.
  for (int left = 8; left > 0; --left) {
    if (png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr) == nullptr) break;
  }
  MPI_Finalize();
}
