# The strategies by which ranks combine their work: data parallel, ZeRO, local SGD and Adasum.
may_include += {'src/train/parallel': [
  'include/roundel', 'include/roundel/train', 'src/nn', 'src/nn/optim', 'src/nn/passes',
]}
train_parts += static_library(
  'roundel-train-parallel',
  'gradient_exchange.cpp', 'sharded_blocks.cpp', 'strategies.cpp',
  kwargs: train_part,
)
