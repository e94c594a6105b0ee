# `roundel tokenize`.
may_include += {'tools/roundel/tokenize': [
  'src/base', 'src/data/bpe', 'src/data/formats', 'src/data/language',
]}
tool_parts += static_library(
  'roundel-tokenize',
  'tokenize.cpp',
  kwargs: tool_part,
)
