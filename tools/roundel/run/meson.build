# `roundel run`.
may_include += {'tools/roundel/run': ['tools/roundel/bench', 'tools/roundel/common']}
tool_parts += static_library(
  'roundel-run',
  'relaunch.cpp',
  override_options: ['optimization=0'],  # It spends its time waiting.
  kwargs: tool_part,
)
