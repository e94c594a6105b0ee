# Image codecs, transforms and data sets.
may_include += {'src/data/vision': [
  'src/base', 'src/data/formats', 'src/data/index', 'src/data/labels', 'src/data/loader',
  'src/nn/graph',
]}
data_parts += static_library(
  'roundel-data-vision',
  has_stb ? 'bmp.cpp' : 'no_stb.cpp',
  'augmentation.cpp', 'cifar.cpp', 'dataset_formats.cpp', 'gif.cpp', 'idx.cpp', 'image.cpp',
  'image_files.cpp', 'image_folder.cpp', 'image_set.cpp', 'jpeg.cpp', 'orientation.cpp', 'png.cpp',
  'recordio_images.cpp', 'resize.cpp', 'safetensors_dataset.cpp', 'tiff.cpp', 'transforms.cpp',
  'unknown_data.cpp', 'webdataset.cpp', 'webp.cpp',
  kwargs: data_part,
)
