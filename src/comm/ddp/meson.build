# Gradient buckets, and the other parts of data-parallel training.
may_include += {'src/comm/ddp': [
  'include/roundel', 'src/base', 'src/comm/collectives', 'src/comm/ddp/hooks', 'src/comm/engine',
  'src/comm/protocol',
]}
library_parts += static_library(
  'roundel-comm-ddp',
  'autotuner.cpp', 'gradient_buckets.cpp', 'gradients.cpp', 'local_sgd.cpp', 'metrics.cpp',
  'replicas.cpp', 'sampler.cpp',
  kwargs: library_part,
)
