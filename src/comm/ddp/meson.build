# Gradient buckets, and the other parts of data-parallel training.
may_include += {'src/comm/ddp': [
  'include/roundel', 'src/base', 'src/comm/engine', 'src/comm/protocol', 'src/comm/trace',
]}
library_parts += static_library(
  'roundel-comm-ddp',
  'gradient_layout.cpp', 'gradient_set.cpp', 'gradients.cpp', 'local_sgd.cpp', 'metrics.cpp',
  'order.cpp', 'sampler.cpp', 'state.cpp', 'step_tuner.cpp',
  kwargs: library_part,
)
