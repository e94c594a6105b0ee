# Device, Stream and Event on CUDA, and the caching allocator.
may_include += {'cuda/runtime': ['include/roundel', 'src/base', 'src/runtime']}
runtime_sources = files('caching_allocator.cpp', 'cuda_device.cpp', 'inventory.cpp')
runtime_kernels = files('element_kernels.cu')
