# Negotiation, the response cache and bucket plans. No threads, clock, MPI or data.
may_include += {'src/comm/protocol': ['include/roundel', 'src/base']}
library_parts += static_library(
  'roundel-comm-protocol',
  'arbiter.cpp', 'autotuner.cpp', 'bucket_plan.cpp', 'declaration.cpp', 'fusion.cpp',
  'negotiator.cpp', 'request.cpp', 'slot_table.cpp',
  kwargs: library_part,
)
