# The strategies of data-parallel training.
may_include += {'src/train/parallel': [
  'include/roundel', 'src/nn', 'src/nn/optim', 'src/train/checkpoint', 'src/train/config',
]}
train_parts += static_library(
  'roundel-train-parallel',
  'exchange.cpp', 'replica_state.cpp',
  kwargs: train_part,
)
