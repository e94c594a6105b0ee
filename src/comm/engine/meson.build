# The coordinator thread, process groups and Work.
may_include += {'src/comm/engine': [
  'include/roundel', 'src/base', 'src/comm/collectives', 'src/comm/ddp/hooks', 'src/comm/health',
  'src/comm/protocol', 'src/comm/settings', 'src/comm/trace', 'src/comm/transport', 'src/runtime',
]}
library_parts += static_library(
  'roundel-comm-engine',
  'context.cpp', 'coordinator.cpp', 'engine.cpp', 'engine_gpu.cpp', 'engine_timed_waits.cpp',
  'executor.cpp', 'failure.cpp', 'gpu_setup.cpp', 'point_to_point.cpp', 'process_group.cpp',
  'submission.cpp', 'subsets.cpp', 'work.cpp',
  kwargs: library_part,
)
