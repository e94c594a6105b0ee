# Data sets, their order, and the threads that load batches.
may_include += {'src/data/loader': ['include/roundel/train', 'src/data/formats', 'src/nn/graph']}
data_parts += static_library(
  'roundel-data-loader',
  'data_loader.cpp', 'dataset.cpp', 'dataset_view.cpp',
  kwargs: data_part,
)
