# The interfaces that a back end implements.
may_include += {'src/nn/backend': ['include/roundel/train', 'src/nn/maths']}
