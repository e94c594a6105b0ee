# The ops, a file each.
may_include += {'src/nn/ops': [
  'include/roundel/train', 'src/base', 'src/nn/backend', 'src/nn/graph',
]}
nn_parts += static_library(
  'roundel-nn-ops',
  'sequence_layers.cpp',
  kwargs: nn_part,
)
