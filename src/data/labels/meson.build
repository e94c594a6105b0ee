# Labels given as text: CSV files of images and labels, and the members of shards.
may_include += {'src/data/labels': ['include/roundel/train', 'src/base', 'src/data/formats']}
data_parts += static_library(
  'roundel-data-labels',
  'class_names.cpp', 'image_finder.cpp', 'label_columns.cpp', 'label_file.cpp', 'label_table.cpp',
  'label_values.cpp', 'member_labels.cpp', 'numbers.cpp',
  override_options: light_optimization + ['unity_size=12'],
  kwargs: data_part,
)
