# `roundel bench`.
may_include += {'tools/roundel/bench': ['include/roundel', 'src/models']}
tool_parts += static_library(
  'roundel-bench',
  'bench.cpp', 'gradient_sizes.cpp', 'workload.cpp',
  kwargs: tool_part,
)
