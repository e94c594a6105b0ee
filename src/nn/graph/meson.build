# The description of a model: typed values, nodes and parameters.
may_include += {'src/nn/graph': ['include/roundel/train', 'src/base']}
nn_parts += static_library('roundel-nn-graph', 'graph.cpp', 'layers.cpp', 'parameters.cpp',
                           kwargs: nn_part)
