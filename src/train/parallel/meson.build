# The strategies by which ranks combine their work: data parallel, ZeRO-1, local SGD and Adasum.
may_include += {'src/train/parallel': [
  'include/roundel', 'include/roundel/train', 'src/nn', 'src/nn/optim',
]}
train_parts += static_library(
  'roundel-train-parallel',
  'gradient_exchange.cpp', 'strategies.cpp',
  kwargs: train_part,
)
