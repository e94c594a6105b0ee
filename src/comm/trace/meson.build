# The timeline, the step profiler and the bottleneck analysis.
may_include += {'src/comm/trace': ['include/roundel', 'src/base', 'src/comm/transport']}
library_parts += static_library(
  'roundel-comm-trace',
  'clock_offset.cpp', 'step_profiler.cpp', 'step_samples.cpp', 'timeline.cpp', 'trace_events.cpp',
  'trace_file.cpp', 'verdict.cpp',
  kwargs: library_part,
)
