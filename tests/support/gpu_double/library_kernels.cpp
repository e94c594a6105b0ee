// libroundel's kernels as the host's compiler builds them, with the double's launch.cuh.
#include "collectives/collective_kernels.cu"  // NOLINT(bugprone-suspicious-include)
#include "runtime/runtime_kernels.cu"         // NOLINT(bugprone-suspicious-include)
