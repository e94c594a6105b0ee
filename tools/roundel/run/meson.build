# `roundel run`.
may_include += {'tools/roundel/run': ['src/base', 'tools/roundel/common']}
tool_parts += static_library(
  'roundel-run',
  'run.cpp',
  override_options: ['optimization=0'],  # Its own code is not hot.
  kwargs: tool_part,
)
