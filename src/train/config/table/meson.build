# The table of settings, the command line and TOML files. It lies below the tasks, which read flags.
may_include += {'src/train/config/table': [
  'include/roundel', 'include/roundel/train', 'src/base', 'src/data/formats', 'src/data/loader',
  'src/models', 'src/models/hub', 'src/models/language', 'src/nn/maths', 'src/packaging',
]}
train_parts += static_library(
  'roundel-train-config-table',
  'additions.cpp', 'command_line.cpp', 'flags.cpp', 'suggestion.cpp',
  kwargs: train_part,
)
# toml++ is used as headers alone, since conda-forge's package has no library or pkg-config file.
cpp.has_header('toml++/toml.h', required: true)
train_parts += static_library('roundel-train-config-file', 'config_file.cpp', kwargs: train_part)
