# Each folder compiles its files into a static library. They are joined here.
roundel_needs = [mpi, threads, fmt, spdlog, cpp.find_library('rt', required: false), dl]
library_part = {
  'include_directories': project_includes,
  'dependencies': roundel_needs,
  'gnu_symbol_visibility': 'inlineshidden',
  'pic': true,
  'override_options': meson.is_subproject() ? ['unity=on', 'unity_size=16'] : [],
}

subdir('base')
subdir('runtime')
subdir('comm')
subdir('bindings')

# libroundel's objects without a GPU back end, for the tests.
roundel_parts_dep = declare_dependency(link_with: library_parts, dependencies: roundel_needs,
                                       include_directories: project_includes)

exports = meson.current_source_dir() / 'packaging/exports.map'
roundel_library = shared_library(
  'roundel',
  link_whole: [library_parts, gpu_back_end],
  dependencies: [roundel_needs, gpu_back_end_needs],
  # It may have left a handler to finalise MPI at exit, so it must never be unloaded.
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + exports],
  link_depends: exports,
  version: meson.project_version(),
  install: true,
  install_rpath: has_cuda and cuda_root != '/usr' ? ':'.join(cuda_library_folders) : '',
)
roundel_dep = declare_dependency(link_with: roundel_library, include_directories: public_include,
                                 dependencies: mpi)
install_subdir('../include/roundel', install_dir: get_option('includedir'))
subdir('packaging')

if not has_trainer
  roundel_data_dep = disabler()
  roundel_train_dep = disabler()
  with_gpu_trainer = {}
  subdir_done()
endif

subdir('data')
subdir('nn')
subdir('models')
subdir('train')

# The trainer's objects without libroundel and a GPU back end, which the tests link in forms of
# their own.
train_parts_dep = declare_dependency(
  link_with: [train_parts, nn_parts],
  include_directories: project_includes,
  dependencies: train_dependencies,
)

cuda_entry = static_library(
  'roundel-train-cuda-entry',
  has_gpu_trainer ? 'nn/backend/cuda_loader.cpp' : 'nn/backend/no_cuda.cpp',
  include_directories: project_includes,
  dependencies: dl,
)
roundel_train_dep = declare_dependency(link_with: cuda_entry,
                                       dependencies: [train_parts_dep, roundel_dep])
# For a program that is to find the back end's module in the build folder.
with_gpu_trainer = (has_gpu_trainer
                    ? {'link_depends': gpu_trainer_module, 'build_rpath': gpu_trainer_folder} : {})

# libroundel-train, for users' own models.
train_exports = meson.current_source_dir() / 'packaging/train_exports.map'
roundel_train_library = shared_library(
  'roundel-train',
  link_whole: [train_parts, nn_parts, cuda_entry],
  dependencies: [train_dependencies, roundel_dep],
  link_args: '-Wl,--version-script=' + train_exports,
  # The layout of its public classes is not that of version 0, so older programs must not load it.
  soversion: 1,
  install: true,
  install_rpath: '$ORIGIN',
  kwargs: with_gpu_trainer,
)
meson.override_dependency('roundel-train', declare_dependency(link_with: roundel_train_library,
                                                              include_directories: public_include))
