# Timeouts, the watchdog, the liveness probe and the flight recorder.
may_include += {'src/comm/health': [
  'include/roundel', 'src/base', 'src/comm/protocol', 'src/comm/transport', 'src/packaging',
  'src/runtime',
]}
library_parts += static_library(
  'roundel-comm-health',
  'activity_record.cpp', 'binding.cpp', 'engine_watchdog.cpp', 'findings.cpp', 'first_contact.cpp',
  'launch.cpp', 'roll_call.cpp', 'surroundings.cpp', 'watch.cpp', 'watchdog.cpp',
  kwargs: library_part,
)
