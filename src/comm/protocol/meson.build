# Negotiation, the response cache, tensor fusion, bucket plans and the liveness probe's messages.
# No threads, clock, MPI or data.
may_include += {'src/comm/protocol': ['include/roundel', 'src/base', 'src/comm/settings']}
library_parts += static_library(
  'roundel-comm-protocol',
  'bucket_plan.cpp', 'message_matcher.cpp', 'negotiator.cpp', 'prober.cpp', 'request.cpp',
  'root_coordinator.cpp', 'tensor_fusion.cpp',
  kwargs: library_part,
)
