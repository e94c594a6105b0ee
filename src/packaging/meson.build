# How other builds find the libraries: as a Meson subproject, by pkg-config and by CMake.
may_include += {'src/packaging': []}
meson.override_dependency('roundel', roundel_dep)

pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'roundel',
  description: 'Collectives and gradient exchange for data-parallel training',
  # The headers include mpi.h. Meson makes only a dependency that is named directly public.
  libraries: ['-L${libdir}', '-lroundel', dependency('mpi', language: 'cpp')],
  extra_cflags: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
)
pc_files = ['roundel.pc']
if has_trainer
  pkgconfig.generate(
    name: 'roundel-train',
    description: 'The program train as a library, for your own models',
    libraries: ['-L${libdir}', '-lroundel-train'],
  )
  pc_files += 'roundel-train.pc'
endif

# Paths are relative to each file's own folder, so that an installed tree can be moved. That cannot
# be done if the libraries lie outside the prefix.
cmake_prefix = get_option('prefix')
if not get_option('libdir').startswith('/')
  up_from_pc = '..'
  foreach folder : get_option('libdir').split('/')
    up_from_pc = up_from_pc / '..'
  endforeach
  meson.add_install_script('relocate_pc', get_option('libdir') / 'pkgconfig', up_from_pc, pc_files,
                           install_tag: 'devel')
  cmake_prefix = '${_roundel_folder}/..' / up_from_pc
endif

# Meson's cmake module would make CMake a need of every build.
foreach file : ['RoundelConfig.cmake', 'RoundelConfigVersion.cmake']
  configure_file(
    input: file + '.in',
    output: file,
    configuration: {'VERSION': meson.project_version(),
                    'INCLUDE_FOLDER': cmake_prefix / get_option('includedir'),
                    'HAS_TRAINER': has_trainer ? 'TRUE' : 'FALSE'},
    install_dir: get_option('libdir') / 'cmake/Roundel',
  )
endforeach

# Installed programs look beside themselves first, for the same reason.
program_rpath = ':'.join(['$ORIGIN/..' / get_option('libdir'),
                          get_option('prefix') / get_option('libdir')])

# For --version, which must not load these libraries to ask them.
gpu_versions = configuration_data()
gpu_versions.set_quoted('ROUNDEL_CUDA_VERSION', has_cuda ? nvcc_release : 'none')
foreach name, library : {'NCCL': [has_nccl, 'nccl.h', 'PATCH'],
                         'CUDNN': [has_gpu_trainer, 'cudnn_version.h', 'PATCHLEVEL']}
  numbers = []
  foreach part : library[0] ? ['MAJOR', 'MINOR', library[2]] : []
    numbers += cpp.get_define(name + '_' + part, prefix: '#include <@0@>'.format(library[1]),
                              args: cuda_include_flags)
  endforeach
  gpu_versions.set_quoted('ROUNDEL_@0@_VERSION'.format(name),
                          library[0] ? '.'.join(numbers) : 'none')
endforeach
configure_file(output: 'gpu_versions.hpp', configuration: gpu_versions)

if has_trainer and not meson.is_subproject()
  install_subdir('../../tools/slurm', install_dir: get_option('datadir') / 'roundel')
  manual_folder = get_option('datadir') / 'doc/roundel'
  install_data('../../README.md', '../../LICENSE', install_dir: manual_folder)
  install_subdir('../../docs', install_dir: manual_folder)
endif
