# A run's folder, its checkpoints, and files of weights. checkpoint_writer.cpp does the saving.
may_include += {'src/train/checkpoint': [
  'include/roundel', 'include/roundel/train', 'src/base', 'src/data/formats', 'src/data/loader',
  'src/data/text', 'src/data/vision', 'src/models', 'src/data/language', 'src/models/hub',
  'src/models/language', 'src/models/vision',
  'src/nn/maths', 'src/train/config',
  'src/train/config/table', 'src/train/launch', 'src/train/metrics', 'src/train/tasks',
]}
train_parts += static_library(
  'roundel-train-checkpoint',
  'checkpoint_file.cpp', 'checkpoint_folder.cpp', 'checkpoint_writer.cpp', 'folder_lock.cpp',
  'initial_weights.cpp', 'model_metadata.cpp', 'run_folder.cpp', 'run_state.cpp',
  'stored_model.cpp', 'tensor_names.cpp', 'weights_file.cpp',
  kwargs: train_part,
)
