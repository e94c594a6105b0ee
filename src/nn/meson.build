# Models made runnable. Nothing here communicates.
may_include += {'src/nn': [
  'include/roundel/train', 'src/nn/backend', 'src/nn/graph', 'src/nn/passes',
]}

# Debian's oneDNN has no usable pkg-config or CMake file.
nn_dependencies = [cpp.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.hpp'),
                   dependency('openmp'), fmt]
nn_part = {
  # These change no value. They let loops with a square root or a comparison be vectorised.
  'cpp_args': ['-fno-math-errno', '-fno-trapping-math'],
  'include_directories': project_includes,
  'dependencies': nn_dependencies,
}

nn_parts = []
subdir('graph')
subdir('backend')
subdir('ops')
subdir('passes')
subdir('optim')
subdir('cpu')
nn_parts += static_library('roundel-nn-network', 'network.cpp', kwargs: nn_part)
