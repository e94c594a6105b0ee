# What several commands share.
may_include += {'tools/roundel/common': [
  'include/roundel/train', 'src/base', 'src/data/formats', 'src/train/checkpoint',
  'src/train/config', 'src/train/config/table',
]}
# This is a library of its own so that the doctor links without the trainer.
tool_parts += static_library('roundel-format', 'format.cpp', kwargs: tool_part)
tool_parts += static_library(
  'roundel-common',
  'launcher_process.cpp', 'run_record.cpp',
  override_options: light_optimization,
  kwargs: tool_part,
)
