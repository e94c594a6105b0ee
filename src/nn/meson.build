# Network, which makes a graph runnable. Nothing here communicates.
may_include += {'src/nn': ['src/nn/backend', 'src/nn/passes']}

# Debian's oneDNN has no usable pkg-config or CMake file.
nn_dependencies = [cpp.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.hpp'),
                   dependency('openmp'), fmt]
nn_part = {'include_directories': project_includes, 'dependencies': nn_dependencies}
# For the parts that have no loop over elements.
nn_planning_part = nn_part + {'override_options': light_optimization + ['unity_size=24']}

nn_parts = []
subdir('graph')
subdir('maths')
subdir('backend')
subdir('ops')
subdir('passes')
subdir('optim')
subdir('cpu')
nn_parts += static_library('roundel-nn', 'batch.cpp', 'network.cpp', 'parameter_store.cpp',
                           kwargs: nn_part)
