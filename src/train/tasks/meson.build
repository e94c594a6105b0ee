# A task owns the batch, the loss and the metrics.
may_include += {'src/train/tasks': [
  'include/roundel/train', 'src/data/formats', 'src/data/loader', 'src/data/vision', 'src/nn/graph',
  'src/train/checkpoint', 'src/train/config', 'src/train/metrics', 'src/train/tasks/classification',
  'src/train/tasks/seq2seq',
]}
train_parts += static_library(
  'roundel-train-tasks',
  'inputs.cpp', 'learning_check.cpp', 'sample_checks.cpp', 'sample_order.cpp',
  kwargs: train_part,
)
subdir('classification')
subdir('seq2seq')
