# libroundel.
library_parts = [roundel_base, roundel_runtime]
subdir('backend')
subdir('settings')
subdir('protocol')
subdir('transport')
subdir('collectives')
subdir('health')
subdir('trace')
subdir('ddp/hooks')
subdir('engine')
subdir('ddp')
