# The timeline, the step profiler and the bottleneck analysis.
may_include += {'src/comm/trace': [
  'include/roundel', 'src/base', 'src/comm/collectives', 'src/comm/transport',
]}
library_parts += static_library(
  'roundel-comm-trace',
  'bottleneck.cpp', 'chrome_trace.cpp', 'step_profiler.cpp', 'timeline.cpp',
  kwargs: library_part,
)
