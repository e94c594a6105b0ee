# What collectives need of a device besides its memory: reductions and conversions on the host, the
# kernels of PowerSGD and Adasum, and the interface to NCCL, which cuda/nccl implements.
may_include += {'src/comm/backend': ['src/base', 'src/runtime']}
library_parts += static_library('roundel-comm-backend', 'host_reduce.cpp', 'kernels.cpp',
                                kwargs: library_part)
