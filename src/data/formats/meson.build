# Files, archives and text encodings.
may_include += {'src/data/formats': ['include/roundel/train', 'src/data/vision']}
data_parts += static_library(
  'roundel-data-formats',
  'encoding.cpp', 'files.cpp', 'gzip.cpp', 'paths.cpp', 'printable.cpp', 'recordio.cpp',
  'retry.cpp', 'safetensors.cpp', 'shard_files.cpp', 'tar.cpp', 'text_file.cpp',
  kwargs: data_part,
)
