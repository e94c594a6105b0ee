# `roundel generate`, and `roundel chat` with a language model.
may_include += {'tools/roundel/generate': [
  'include/roundel/train', 'src/base', 'src/data/formats', 'src/data/language',
  'src/models/language', 'src/nn', 'src/nn/graph', 'src/train/checkpoint',
]}
tool_parts += static_library(
  'roundel-generate',
  'generate.cpp', 'generator.cpp', 'trained_model.cpp',
  override_options: light_optimization,
  kwargs: tool_part,
)
