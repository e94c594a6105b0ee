# The table of settings, and the command line. It lies below the tasks, which read flags.
may_include += {'src/train/config/table': [
  'include/roundel', 'include/roundel/train', 'src/data/formats', 'src/data/loader', 'src/models',
  'src/models/hub', 'src/models/language', 'src/nn/maths', 'src/packaging',
]}
train_parts += static_library(
  'roundel-train-config-table',
  'additions.cpp', 'command_line.cpp', 'flags.cpp',
  kwargs: train_part,
)
