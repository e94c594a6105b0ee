# The table of settings.
may_include += {'src/train/config': [
  'include/roundel', 'include/roundel/train', 'src/data/formats', 'src/data/loader', 'src/models',
  'src/nn/backend', 'src/nn/optim', 'src/packaging', 'src/train/checkpoint', 'src/train/launch',
  'src/train/parallel', 'src/train/tasks',
]}
train_parts += static_library(
  'roundel-train-config',
  'additions.cpp', 'build_description.cpp', 'flags.cpp', 'resumption.cpp',
  'settings.cpp',
  kwargs: train_part,
)
