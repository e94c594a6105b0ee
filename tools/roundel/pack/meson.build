# `roundel pack`.
may_include += {'tools/roundel/pack': ['src/data/formats', 'src/data/vision']}
tool_parts += static_library(
  'roundel-pack',
  'pack.cpp',
  kwargs: tool_part,
)
