# Device, Stream and Event, and the host's Device. The library and the trainer each link a copy, so
# this may use only the inline code of base.
may_include += {'src/runtime': ['include/roundel', 'src/base']}
roundel_runtime = static_library('roundel-runtime', 'host_device.cpp', kwargs: library_part)
