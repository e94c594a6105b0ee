# `roundel run`.
may_include += {'tools/roundel/run': [
  'include/roundel/train', 'src/base', 'src/data/formats', 'src/train/checkpoint',
  'tools/roundel/common',
]}
tool_parts += static_library(
  'roundel-run',
  'elastic.cpp', 'host_list.cpp', 'host_pool.cpp', 'host_probes.cpp', 'mpirun.cpp', 'restarts.cpp',
  'run.cpp',
  override_options: ['optimization=0'],  # Its own code is not hot.
  kwargs: tool_part,
)
