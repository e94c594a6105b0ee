# `roundel chat`.
may_include += {'tools/roundel/chat': [
  'include/roundel/train', 'src/data/formats', 'src/data/text', 'src/nn', 'src/nn/graph',
  'src/train/checkpoint', 'src/train/tasks',
]}
tool_parts += static_library(
  'roundel-chat',
  'chat.cpp',
  override_options: ['optimization=0'],  # Its own code is not hot.
  kwargs: tool_part,
)
