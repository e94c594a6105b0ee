# The task of classifying samples.
may_include += {'src/train/tasks/classification': [
  'include/roundel/train', 'src/data/formats', 'src/data/vision', 'src/train/tasks',
]}
train_parts += static_library(
  'roundel-train-tasks-classification',
  'task.cpp',
  kwargs: train_part,
)
