# The task of predicting the next token.
may_include += {'src/train/tasks/language': [
  'src/data/formats', 'src/data/language', 'src/models/language', 'src/train/tasks',
]}
train_parts += static_library(
  'roundel-train-tasks-language',
  'task.cpp',
  kwargs: train_part,
)
