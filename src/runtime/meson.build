# Device, Stream and Event, for the library and the trainer.
may_include += {'src/runtime': ['include/roundel', 'src/base']}
roundel_runtime = static_library(
  'roundel-runtime',
  'host_device.cpp', 'host_kernels.cpp', 'host_reduce.cpp',
  kwargs: library_part,
)
