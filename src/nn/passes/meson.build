# The passes that plan a graph: cropping, fusion, recomputation, sharding and the memory plan.
may_include += {'src/nn/passes': ['src/nn/backend', 'src/nn/graph', 'src/nn/ops']}
nn_parts += static_library(
  'roundel-nn-passes', 'cropping.cpp', 'fusion.cpp', 'memory_plan.cpp', 'recomputation.cpp',
  'sharding.cpp',
  kwargs: nn_planning_part,
)
