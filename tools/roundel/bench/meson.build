# `roundel bench`.
may_include += {'tools/roundel/bench': [
  'include/roundel', 'src/data/formats', 'src/models', 'tools/roundel/common',
]}
tool_parts += static_library(
  'roundel-bench',
  'bench.cpp',
  kwargs: tool_part,
)
