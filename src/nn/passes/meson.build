# Fusion, recomputation and the memory plan.
may_include += {'src/nn/passes': ['src/nn/backend', 'src/nn/ops']}
nn_parts += static_library(
  'roundel-nn-passes',
  'memory_plan.cpp', 'stages.cpp',
  kwargs: nn_part,
)
