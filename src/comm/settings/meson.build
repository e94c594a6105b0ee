# The library's options and environment variables.
may_include += {'src/comm/settings': ['include/roundel', 'src/base']}
library_parts += static_library('roundel-comm-settings', 'settings.cpp', kwargs: library_part)
