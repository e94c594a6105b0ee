# Starting and ending a job: signals, stop requests, the host's limits and the console.
may_include += {'src/train/launch': [
  'include/roundel', 'include/roundel/train', 'src/base', 'src/data/formats', 'src/train/config',
  'src/train/config/table',
]}
train_parts += static_library(
  'roundel-train-launch',
  'console.cpp', 'cpu_allocation.cpp', 'host_limits.cpp', 'job_end.cpp',
  'signals.cpp', 'stop_request.cpp',
  kwargs: train_part,
)
