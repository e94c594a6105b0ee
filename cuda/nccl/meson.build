# The only place that calls NCCL.
may_include += {'cuda/nccl': ['include/roundel', 'src/runtime']}
nccl_host_code = static_library('roundel-nccl', has_nccl ? 'nccl_communicator.cpp' : no_nccl,
                                kwargs: cuda_host_part)
