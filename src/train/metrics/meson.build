# Progress, timings and the files of results.
may_include += {'src/train/metrics': [
  'include/roundel', 'include/roundel/train', 'src/data/formats', 'src/data/loader',
  'src/nn/backend', 'src/train/checkpoint', 'src/train/config', 'src/train/launch',
  'src/train/tasks', 'src/base',
]}
train_parts += static_library(
  'roundel-train-metrics',
  'banner.cpp', 'bucket_times.cpp', 'event_file.cpp', 'health.cpp', 'lap_queue.cpp',
  'metrics_log.cpp', 'output_files.cpp', 'phase_spans.cpp', 'progress.cpp', 'run_folder.cpp',
  'step_log.cpp', 'step_timer.cpp',
  kwargs: train_part,
)
