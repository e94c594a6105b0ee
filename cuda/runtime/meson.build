# Device, Stream and Event on CUDA, the caching allocator, and the two ways to launch a kernel.
# libroundel and the trainer's module each link a copy.
may_include += {'cuda/runtime': ['include/roundel', 'src/base', 'src/runtime']}
cuda_runtime_host_code = static_library(
  'roundel-cuda-runtime',
  'caching_allocator.cpp', 'check.cpp', 'cuda_device.cpp', 'inventory.cpp',
  cpp_args: '-DROUNDEL_GPU_ARCHITECTURES="@0@"'.format(','.join(cuda_architectures)),
  kwargs: cuda_host_part,
)
cuda_runtime_kernels = static_library('roundel-cuda-runtime-kernels',
                                      compile_kernels.process('runtime_kernels.cu'), pic: true)
