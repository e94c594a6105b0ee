# Timeouts, the watchdog, the liveness probe and the flight recorder.
may_include += {'src/comm/health': [
  'include/roundel', 'src/base', 'src/comm/protocol', 'src/comm/settings', 'src/comm/transport',
  'src/packaging', 'src/runtime',
]}
library_parts += static_library(
  'roundel-comm-health',
  'liveness_probe.cpp', 'startup.cpp', 'system_info.cpp', 'wait_monitor.cpp', 'watchdog.cpp',
  kwargs: library_part,
)
