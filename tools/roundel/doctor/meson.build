# `roundel doctor`.
may_include += {'tools/roundel/doctor': ['include/roundel', 'src/base', 'tools/roundel/common']}
tool_parts += static_library(
  'roundel-doctor',
  'diagnosis.cpp', 'doctor.cpp', 'measure.cpp', 'rank_reports.cpp',
  override_options: ['optimization=0'],  # Its own code is not hot.
  kwargs: tool_part,
)
