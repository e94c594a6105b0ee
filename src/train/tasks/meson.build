# A task owns its data, the batch, the loss and the metrics. Each is a folder here.
task_names = [
  'classification',
  'language',
  'seq2seq',
]

may_include += {'src/train/tasks': [
  'include/roundel', 'include/roundel/train', 'src/base', 'src/data/formats', 'src/data/index',
  'src/data/loader', 'src/data/vision', 'src/nn', 'src/train/config/table',
]}
train_parts += static_library(
  'roundel-train-tasks',
  'class_matching.cpp', 'task.cpp', 'task_data.cpp',
  kwargs: train_part,
)
foreach name : task_names
  subdir(name)
endforeach

# The registry is a library of its own, so that a test can link a longer one in its place.
task_registry_template = files('registry.cpp.in')
train_parts += static_library(
  'roundel-train-task-registry',
  configure_file(input: task_registry_template, output: 'registry.cpp',
                 configuration: {'tasks': ') TASK('.join(task_names)}),
  kwargs: train_part,
)
