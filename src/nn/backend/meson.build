# The interfaces that a back end implements, and the memory that all back ends share.
may_include += {'src/nn/backend': ['include/roundel/train', 'src/nn/maths', 'src/runtime']}
nn_parts += [static_library('roundel-nn-backend', 'memory.cpp', kwargs: nn_part), roundel_runtime]
