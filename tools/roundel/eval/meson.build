# `roundel eval`.
may_include += {'tools/roundel/eval': [
  'include/roundel', 'src/base', 'src/data/formats', 'src/data/vision', 'src/nn/backend',
  'src/nn/maths', 'src/train', 'src/train/checkpoint', 'src/train/launch', 'src/train/tasks',
  'tools/roundel/common', 'tools/roundel/predict',
]}
tool_parts += static_library(
  'roundel-eval',
  'eval.cpp', 'scores.cpp', 'tables.cpp',
  include_directories: tool_include,
  dependencies: [tool_part['dependencies'], cpp.find_library('resolv')],  # It has base64.
  override_options: light_optimization,
)
