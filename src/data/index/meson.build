# Indexes of data sets: their files, their cache, and how the ranks of a job share them.
may_include += {'src/data/index': ['include/roundel/train', 'src/data/formats']}
data_parts += static_library(
  'roundel-data-index',
  'file_stamps.cpp', 'index_file.cpp', 'index_session.cpp', 'index_store.cpp',
  kwargs: data_part,
)
