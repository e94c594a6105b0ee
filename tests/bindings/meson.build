add_languages('c', native: false)

helpers_test = executable(
  'helpers_test', '../comm/ddp/helpers_test.cpp', 'c_macros_test.cpp',
  dependencies: [roundel_dep, mpi_world_dep],
  override_options: test_options,
)
c_api_test = executable(
  'c_api_test', 'c_api_test.c',
  c_args: '-pedantic-errors',
  dependencies: roundel_dep,
  override_options: test_options + ['c_std=c99'],
)
foreach name, program : {'helpers': helpers_test, 'C API': c_api_test}
  test(name + ' on 3 ranks', mpirun, args: [mpirun_flags, '-np', '3', program],
       suite: 'library', timeout: 120, is_parallel: false)
endforeach

# These build programs as a user would, outside the checkout. Each is a class of outside_test.py.
outside_environment = {
  'ROUNDEL_TEST_MPIRUN': ' '.join(test_launcher),
  'ROUNDEL_TEST_BUILD': meson.project_build_root(),
  'ROUNDEL_TEST_LIBRARY': roundel_library.full_path(),
  'ROUNDEL_TEST_NVCC': has_cuda ? nvcc.full_path() : '',
  'ROUNDEL_TEST_PROGRAMS': has_trainer ? 'yes' : '',
  'PYTHONDONTWRITEBYTECODE': '1',
}
foreach name, suite : {'Exports': 'library', 'Headers': 'slow', 'WaysIn': 'slow', 'OwnModels': 'slow',
                       'LibtorchAdapter': 'slow', 'Autoencoder': 'slow'}
  test(name, find_program('python3'), args: [files('outside_test.py'), name],
       env: outside_environment, depends: roundel_library, suite: suite, timeout: 900)
endforeach
