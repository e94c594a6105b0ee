# The task of answering questions.
may_include += {'src/train/tasks/seq2seq': ['src/data/text', 'src/nn', 'src/train/tasks']}
train_parts += static_library(
  'roundel-train-tasks-seq2seq',
  'task.cpp',
  kwargs: train_part,
)
