# `roundel predict`.
may_include += {'tools/roundel/predict': [
  'include/roundel/train', 'src/base', 'src/data/formats',
  'src/data/vision', 'src/models', 'src/nn',
  'src/models/hub', 'src/train/checkpoint',
]}
tool_parts += static_library(
  'roundel-predict',
  'image_model.cpp', 'predict.cpp',
  override_options: ['optimization=0'],  # Its own code is not hot.
  kwargs: tool_part,
)
