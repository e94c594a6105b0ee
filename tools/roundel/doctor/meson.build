# `roundel doctor`.
may_include += {'tools/roundel/doctor': ['include/roundel', 'src/data/formats']}
tool_parts += static_library(
  'roundel-doctor',
  'checkup.cpp', 'checkup_text.cpp', 'diagnosis.cpp', 'doctor.cpp', 'trial.cpp',
  override_options: ['optimization=0'],  # It spends its time waiting.
  kwargs: tool_part,
)
