// The trainer's kernels as the host's compiler builds them, with the double's launch().
#include "nn/all_kernels.cu"
