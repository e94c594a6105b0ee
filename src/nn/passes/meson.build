# The passes that plan a graph: cropping, fusion, recomputation and the memory plan.
may_include += {'src/nn/passes': ['src/nn/backend', 'src/nn/graph', 'src/nn/ops']}
nn_parts += static_library(
  'roundel-nn-passes', 'cropping.cpp', 'fusion.cpp', 'memory_plan.cpp', 'recomputation.cpp',
  kwargs: nn_planning_part,
)
