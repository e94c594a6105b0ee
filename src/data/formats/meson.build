# Files, archives and text encodings.
may_include += {'src/data/formats': ['include/roundel', 'include/roundel/train', 'src/base']}
data_parts += static_library(
  'roundel-data-formats',
  'brace_patterns.cpp', libcsv.found() ? 'csv_parser.cpp' : 'no_libcsv.cpp', 'files.cpp',
  'gzip.cpp', 'recordio.cpp', 'safetensors.cpp', 'scan_progress.cpp', 'shard_files.cpp',
  'strings.cpp', 'table.cpp', 'tar.cpp', 'tensor_parts.cpp', 'text_file.cpp',
  kwargs: data_part,
)
