# The built-in models and their recipes.
may_include += {'src/models': ['include/roundel/train', 'src/models/vision']}
nn_parts += static_library(
  'roundel-models',
  'head.cpp', 'models.cpp',
  kwargs: nn_part,
)
subdir('hub')
subdir('language')
subdir('vision')
