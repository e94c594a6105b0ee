# The tasks on labelled images and arrays: classification, several labels, and regression.
may_include += {'src/train/tasks/classification': [
  'include/roundel/train', 'src/data/formats', 'src/data/loader', 'src/data/vision',
  'src/models/hub', 'src/nn/maths', 'src/train/tasks',
]}
train_parts += static_library(
  'roundel-train-tasks-classification',
  'dense_tasks.cpp', 'labelled_data.cpp', 'targets.cpp', 'task.cpp',
  kwargs: train_part,
)
