# The algorithms that exchange bytes: on the host, by NCCL, and staged through the host.
may_include += {'src/comm/collectives': ['src/base', 'src/comm/transport', 'src/runtime']}
library_parts += static_library(
  'roundel-comm-collectives',
  'across_nodes.cpp', 'adasum.cpp', 'gpu_collectives.cpp', 'host_broadcast.cpp',
  'host_collectives.cpp', 'host_exchange.cpp', 'in_node.cpp', 'lane_pipeline.cpp',
  'nccl_collectives.cpp', 'power_sgd.cpp', 'reducer.cpp', 'sparse_rows.cpp',
  'staged_collectives.cpp',
  kwargs: library_part,
)
