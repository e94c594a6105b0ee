# The settings of a run: its flags, completed from the recipe, the data and any checkpoint.
subdir('table')
may_include += {'src/train/config': [
  'include/roundel', 'include/roundel/train', 'src/base', 'src/data/formats', 'src/models', 'src/nn/optim',
  'src/train/config/table',
  'src/train/parallel', 'src/train/tasks',
]}
train_parts += static_library('roundel-train-config', 'fine_tuning.cpp', 'merge_config.cpp',
                              'resolved_config.cpp', 'resume.cpp', 'settings.cpp',
                              kwargs: train_part)
