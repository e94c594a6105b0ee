# `roundel chat`.
may_include += {'tools/roundel/chat': [
  'include/roundel/train', 'src/data/formats', 'src/data/text', 'src/nn', 'src/nn/graph',
  'src/train/checkpoint', 'src/train/config',
]}
tool_parts += static_library(
  'roundel-chat',
  'chat.cpp',
  override_options: ['optimization=0'],  # It spends its time waiting.
  kwargs: tool_part,
)
