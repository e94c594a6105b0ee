# What every layer needs: errors, logging, data types, text and random numbers.
may_include += {'src/base': ['include/roundel']}
roundel_base = static_library(
  'roundel-base',
  'log.cpp', 'setting_values.cpp', 'settings.cpp', 'tensor.cpp', 'text.cpp', 'worker.cpp',
  kwargs: library_part,
)
