# The only place that calls NCCL.
may_include += {'cuda/nccl': ['include/roundel', 'src/runtime']}
nccl_sources = files('nccl_group.cpp')
