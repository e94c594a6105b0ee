# What the library and the trainer both need: logging, data types, text, threads and random numbers.
may_include += {'src/base': ['include/roundel']}
roundel_base = static_library(
  'roundel-base',
  'log.cpp', 'output_queue.cpp', 'rank_set.cpp', 'tensor.cpp', 'text.cpp', 'thread.cpp',
  kwargs: library_part,
)
