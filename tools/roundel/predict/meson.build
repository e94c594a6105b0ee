# `roundel predict`.
may_include += {'tools/roundel/predict': [
  'include/roundel/train', 'src/data/formats', 'src/data/vision', 'src/models', 'src/nn',
  'src/train/checkpoint',
]}
tool_parts += static_library(
  'roundel-predict',
  'classifier.cpp', 'predict.cpp',
  override_options: ['optimization=0'],  # It spends its time waiting.
  kwargs: tool_part,
)
