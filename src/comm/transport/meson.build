# The only folder of src/comm that calls MPI; shared memory; topology.
may_include += {'src/comm/transport': ['include/roundel', 'src/base', 'src/packaging']}
library_parts += static_library(
  'roundel-comm-transport',
  'chunk_stream.cpp', 'communicator.cpp', 'control_channel.cpp', 'hierarchy.cpp', 'launcher.cpp',
  'local_communicator.cpp', 'mpi_session.cpp', 'shared_memory.cpp', 'topology.cpp',
  kwargs: library_part,
)
