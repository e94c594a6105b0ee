#include "../../../cuda/runtime/element_kernels.cu"  // NOLINT(bugprone-suspicious-include)
