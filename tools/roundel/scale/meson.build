# `roundel scale`.
may_include += {'tools/roundel/scale': [
  'include/roundel', 'include/roundel/train', 'src/data/formats', 'src/train/launch',
  'tools/roundel/common',
]}
tool_parts += static_library(
  'roundel-scale',
  'link_units.cpp', 'scale.cpp', 'scale_prediction.cpp', 'scale_runs.cpp', 'step_simulation.cpp',
  override_options: light_optimization,
  kwargs: tool_part,
)
