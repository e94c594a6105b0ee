project(
  'roundel', 'cpp',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  # Most of a file's compile time goes to headers, so files are compiled in groups. Those of one
  # target must therefore not reuse a name in their unnamed namespaces.
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2', 'unity=on',
                    'unity_size=8'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-Wshadow',
  '-Wnon-virtual-dtor',
  # GCC 13 and later suspect any function that takes a temporary and returns a reference.
  cpp.get_supported_arguments('-Wno-dangling-reference'),
  # Fused multiply-add would make results depend on which vector unit the processor has.
  '-ffp-contract=off',
  '-DROUNDEL_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

# For code that is not hot, and slow to optimise.
light_optimization = get_option('optimization') == '0' ? [] : ['optimization=1']

threads = dependency('threads')
dl = cpp.find_library('dl', required: false)
mpi_found = dependency('mpi', language: 'cpp', include_type: 'system', required: false)
spdlog = dependency('spdlog', include_type: 'system', required: false)
if not mpi_found.found() or not spdlog.found()
  error('Roundel needs', mpi_found.found() ? 'spdlog.' : 'MPI.', 'On Debian or Ubuntu, run',
        '`apt install g++ pkg-config libopenmpi-dev libspdlog-dev`; with conda, `conda install',
        'cxx-compiler pkg-config openmpi spdlog`; on a cluster, load the modules.')
endif
# Only MPI's C interface is used, and Open MPI's C++ bindings do not compile without warnings.
mpi = declare_dependency(
  dependencies: mpi_found,
  compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
)
fmt = dependency('fmt', include_type: 'system')
if fmt.version().version_compare('>=12.2')  # fmt/core.h otherwise no longer has fmt::format.
  fmt = declare_dependency(dependencies: fmt, compile_args: '-DFMT_DEPRECATED_HEAVY_CORE')
endif
# Without the trainer, whatever depends on a disabler is left out of the build.
has_trainer = get_option('trainer').disable_auto_if(meson.is_subproject()).allowed()
cli11 = has_trainer ? dependency('CLI11', include_type: 'system') : disabler()
json = has_trainer ? dependency('nlohmann_json', include_type: 'system') : disabler()

public_include = include_directories('include')
source_include = include_directories('src')
project_includes = [public_include, source_include]

# Each folder's meson.build adds the folders that its files may include from.
may_include = {}
subdir('cuda')
subdir('src')
subdir('tools')

include_rules = []
foreach folder, allowed : may_include
  include_rules += folder + '=' + ','.join(allowed)
endforeach
include_checker = find_program('tools/lib/check_includes.py')
custom_target(
  'include-check',
  command: [include_checker, meson.project_source_root(), '@OUTPUT@', include_rules],
  output: 'includes-checked',
  depfile: 'includes-checked.d',
  build_by_default: not meson.is_subproject(),
)

# Declared here so that they are built at the top of the build folder.
roundel_program = executable(
  'roundel', 'tools/roundel/main.cpp',
  dependencies: [commands_dep, roundel_train_dep, cli11],
  override_options: light_optimization,  # CLI11 is slow to optimise.
  install: true,
  install_rpath: program_rpath,
)
train = executable('train', 'tools/train.cpp', dependencies: roundel_train_dep,
                   kwargs: with_gpu_trainer)
# The same program, installed under a less general name.
executable(
  'roundel-train',
  objects: train.extract_all_objects(recursive: false),
  dependencies: roundel_train_dep,
  install: true,
  install_rpath: program_rpath,
  kwargs: with_gpu_trainer,
)

if get_option('tests').disable_auto_if(meson.is_subproject()).allowed()
  subdir('tests')
  subdir('tools/lib/gpu_check')
endif
