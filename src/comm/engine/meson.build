# The coordinator thread, process groups and Work.
may_include += {'src/comm/engine': [
  'include/roundel', 'src/base', 'src/comm/collectives', 'src/comm/health', 'src/comm/protocol',
  'src/comm/trace', 'src/comm/transport', 'src/runtime',
]}
library_parts += static_library(
  'roundel-comm-engine',
  'context.cpp', 'coordinator.cpp', 'device_flights.cpp', 'engine.cpp', 'failure.cpp',
  'gpu_choice.cpp', 'gpu_path.cpp', 'job.cpp', 'round_trace.cpp', 'row_layout.cpp',
  'submission.cpp', 'transfer.cpp', 'work.cpp',
  kwargs: library_part,
)
