# The C API.
may_include += {'src/bindings/c': ['include/roundel', 'src/base']}
library_parts += static_library(
  'roundel-bindings-c',
  'boundary.cpp', 'collectives.cpp', 'context.cpp', 'ddp.cpp', 'profiler.cpp',
  kwargs: library_part,
)
