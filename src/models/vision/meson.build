# The models of images.
may_include += {'src/models/vision': ['include/roundel/train']}
nn_parts += static_library(
  'roundel-models-vision',
  'efficientnet.cpp', 'inception.cpp', 'resnet.cpp', 'vgg.cpp', 'vit.cpp',
  kwargs: nn_part,
)
