# `roundel scale`.
may_include += {'tools/roundel/scale': [
  'include/roundel', 'include/roundel/train', 'src/base', 'src/data/formats', 'src/train/launch',
  'tools/roundel/common',
]}
tool_parts += static_library(
  'roundel-scale',
  'prediction.cpp', 'scale.cpp', 'training_runs.cpp',
  override_options: light_optimization,
  kwargs: tool_part,
)
