# Optimizers, the grad scaler and learning-rate schedules.
may_include += {'src/nn/optim': ['include/roundel/train', 'src/nn/backend']}
nn_parts += static_library(
  'roundel-nn-optim',
  'optimizer.cpp', 'schedule.cpp',
  kwargs: nn_planning_part,
)
