# Image codecs, transforms and data sets.
may_include += {'src/data/vision': [
  'include/roundel/train', 'src/data/formats', 'src/data/loader', 'src/nn/graph',
]}
data_parts += static_library(
  'roundel-data-vision',
  'cifar.cpp', 'class_names.cpp', 'formats.cpp', 'framing.cpp', 'idx.cpp', 'image.cpp',
  'image_set.cpp', 'image_tree.cpp', 'jpeg.cpp', 'png.cpp', 'record_writer.cpp',
  'recordio_images.cpp', 'resize.cpp', 'safetensors_dataset.cpp', 'spool.cpp', 'webdataset.cpp',
  kwargs: data_part,
)
