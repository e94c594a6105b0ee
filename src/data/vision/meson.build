# Image codecs, transforms and data sets.
may_include += {'src/data/vision': ['src/data/formats', 'src/data/loader', 'src/nn/graph']}
data_parts += static_library(
  'roundel-data-vision',
  'augmentation.cpp',
  'cifar.cpp', 'dataset_formats.cpp', 'idx.cpp', 'image.cpp', 'image_folder.cpp', 'image_set.cpp',
  'jpeg.cpp', 'png.cpp', 'recordio_images.cpp', 'resize.cpp', 'safetensors_dataset.cpp',
  'transforms.cpp', 'webdataset.cpp',
  kwargs: data_part,
)
