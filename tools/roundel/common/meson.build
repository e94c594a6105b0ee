# What several commands share.
may_include += {'tools/roundel/common': [
  'include/roundel/train', 'src/base', 'src/data/formats', 'src/train/checkpoint', 'src/train/metrics',
  'tools/roundel/bench',
]}
tool_parts += static_library(
  'roundel-common',
  'launcher_process.cpp', 'run_record.cpp', 'wording.cpp',
  override_options: light_optimization,
  kwargs: tool_part,
)
