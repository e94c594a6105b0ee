// A marker for functions that GPU kernels call too, so that element-wise maths is written once.
#pragma once

#ifdef __CUDACC__
#define ROUNDEL_HOST_DEVICE __host__ __device__
#else
#define ROUNDEL_HOST_DEVICE
#endif
