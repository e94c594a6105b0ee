# Data sets and file formats. They need neither MPI nor a back end.
data_dependencies = [dependency('zlib'), dependency('libjpeg', include_type: 'system'),
                     dependency('libpng', include_type: 'system'),
                     dependency('libutf8proc', include_type: 'system'), fmt, threads]

data_sources = files(
  'cifar.cpp',
  'class_names.cpp',
  'conversations.cpp',
  'dataset.cpp',
  'dialogues.cpp',
  'files.cpp',
  'formats.cpp',
  'framing.cpp',
  'idx.cpp',
  'image.cpp',
  'image_set.cpp',
  'image_tree.cpp',
  'jpeg.cpp',
  'paths.cpp',
  'png.cpp',
  'prefetcher.cpp',
  'record_writer.cpp',
  'recordio.cpp',
  'recordio_images.cpp',
  'resize.cpp',
  'safetensors.cpp',
  'safetensors_dataset.cpp',
  'spool.cpp',
  'synthetic.cpp',
  'tar.cpp',
  'text_file.cpp',
  'vocabulary.cpp',
  'webdataset.cpp',
  'words.cpp',
  'printable.cpp',
)

roundel_data_dep = declare_dependency(
  link_with: static_library('roundel-data', data_sources, include_directories: [public_include, source_include],
                            dependencies: [data_dependencies, json]),
  include_directories: [public_include, source_include],
  dependencies: data_dependencies,
)
