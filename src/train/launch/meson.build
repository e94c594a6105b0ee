# Starting and stopping a job: signals, limits and the console.
may_include += {'src/train/launch': [
  'include/roundel', 'include/roundel/train', 'src/data/formats', 'src/train/config',
  'src/base',
]}
train_parts += static_library(
  'roundel-train-launch',
  'agreement.cpp', 'console.cpp', 'file_deadline.cpp', 'host_limits.cpp', 'job_end.cpp',
  'memory_check.cpp', 'stop_request.cpp', 'stop_signals.cpp', 'terminal.cpp', 'thread_count.cpp',
  'time_limit.cpp',
  kwargs: train_part,
)
