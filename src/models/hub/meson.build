# The image models in the folders of timm and Transformers.
may_include += {'src/models/hub': [
  'include/roundel/train', 'src/data/formats', 'src/data/language', 'src/data/vision', 'src/models',
  'src/models/language', 'src/models/vision', 'src/nn/maths',
]}
nn_parts += static_library(
  'roundel-models-hub',
  'architectures.cpp', 'image_folder.cpp',
  include_directories: project_includes,
  dependencies: [roundel_data_dep, json],
  override_options: light_optimization,
)
