# libroundel.
library_parts = [roundel_base, roundel_runtime]
subdir('host_kernels')
subdir('settings')
subdir('protocol')
subdir('transport')
subdir('collectives')
subdir('health')
subdir('trace')
subdir('ddp/hooks')
subdir('engine')
subdir('ddp')
