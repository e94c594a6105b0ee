# MPI, shared memory and topology.
may_include += {'src/comm/transport': ['include/roundel', 'src/base', 'src/packaging']}
library_parts += static_library(
  'roundel-comm-transport',
  'alarm.cpp', 'communicator.cpp', 'fabric.cpp', 'launcher.cpp', 'mpi_session.cpp',
  'neighbourhood.cpp', 'patience.cpp', 'post.cpp', 'requests.cpp', 'shared_memory.cpp',
  'topology.cpp',
  kwargs: library_part,
)
