# The CPU back end, on oneDNN.
may_include += {'src/nn/cpu': ['src/base', 'src/nn/backend', 'src/nn/ops']}
nn_parts += static_library(
  'roundel-nn-cpu',
  'batch_norm.cpp', 'convolution.cpp', 'cpu_kernels.cpp', 'linear.cpp', 'patch_convolution.cpp',
  'pooled_convolution.cpp', 'pooling.cpp', 'row_kernels.cpp', 'simple_layers.cpp',
  'winograd_convolution.cpp',
  kwargs: nn_part,
)
