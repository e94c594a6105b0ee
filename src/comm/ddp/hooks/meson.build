# The communication hooks. They use only the collectives, so the engine can call them.
may_include += {'src/comm/ddp/hooks': [
  'include/roundel', 'src/comm/collectives', 'src/comm/protocol', 'src/runtime',
]}
library_parts += static_library(
  'roundel-comm-ddp-hooks',
  'adasum.cpp', 'allreduce.cpp', 'cast.cpp', 'hook_registry.cpp', 'power_sgd.cpp',
  'reduce_scatter.cpp',
  kwargs: library_part,
)
