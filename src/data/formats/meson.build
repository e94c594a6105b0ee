# Files, archives and text encodings.
may_include += {'src/data/formats': ['include/roundel', 'include/roundel/train', 'src/base']}
data_parts += static_library(
  'roundel-data-formats',
  'files.cpp', 'gzip.cpp', 'recordio.cpp', 'safetensors.cpp', 'shard_files.cpp', 'strings.cpp',
  'tar.cpp', 'text_file.cpp',
  kwargs: data_part,
)
