# `roundel merge`.
may_include += {'tools/roundel/merge': [
  'src/data/formats', 'src/models/language', 'src/train/checkpoint',
  'tools/roundel/generate',
]}
tool_parts += static_library(
  'roundel-merge',
  'merge.cpp',
  override_options: ['optimization=0'],  # Its own code is not hot.
  kwargs: tool_part,
)
