# The collectives' sums, casts and compression on the host, and stubs for builds without CUDA or NCCL.
may_include += {'src/comm/host_kernels': ['src/base', 'src/runtime']}
library_parts += static_library('roundel-comm-host-kernels', 'host_reduce.cpp', 'kernels.cpp',
                                kwargs: library_part)
