# The algorithms that exchange bytes: on the host, by NCCL, and staged through the host.
may_include += {'src/comm/collectives': [
  'include/roundel', 'src/base', 'src/comm/transport', 'src/runtime',
]}
library_parts += static_library(
  'roundel-comm-collectives',
  'buffer_registry.cpp', 'cross_node_pipeline.cpp', 'gpu_collectives.cpp', 'hierarchical.cpp',
  'host_collectives.cpp', 'intra_node.cpp', 'launch_order.cpp', 'nccl_collectives.cpp',
  'reducer.cpp', 'schedule.cpp', 'staged_collectives.cpp',
  kwargs: library_part,
)
