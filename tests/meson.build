gtest = dependency('gtest', include_type: 'system', required: get_option('tests'))
if not gtest.found()
  subdir_done()
endif

test_include = include_directories('.')
# Tests spend their time compiling, not running.
test_options = ['optimization=0', 'unity_size=32']

mpirun = find_program('mpirun')
mpirun_flags = []
test_launcher = [mpirun.full_path()]
# MPICH's launcher neither needs nor knows these flags.
if not run_command(mpirun, '--version', check: true).stdout().contains('HYDRA')
  mpirun_flags = ['--allow-run-as-root', '--oversubscribe', '--bind-to', 'none']
  # mpirun otherwise pauses for seconds after every job that fails.
  test_launcher += ['--mca', 'odls_base_sigkill_timeout', '0']
  # Open MPI 4.1's mpirun often garbles the notice that MPI_Abort sends it, and may then crash.
  # This keeps the ranks from sending it, and leaves mpirun's own messages alone.
  test_launcher += ['-x', 'OMPI_MCA_orte_execute_quiet=1'] + mpirun_flags
endif

# `meson dist` checks its archive with a plain `meson test`, which must not need root or PyTorch.
is_dist_check = 'dist-unpack' in meson.project_source_root().split('/')
# The indexes of the tests' data stay out of the user's own cache.
add_test_setup(
  'default', is_default: not meson.is_subproject(),
  env: {'ROUNDEL_CACHE': meson.current_build_dir() / 'cache', 'ROUNDEL_CACHE_GIB': '1'},
  exclude_suites: is_dist_check ? ['root', 'pytorch', 'python', 'slow', 'large'] : [],
)

# Arguments of sh that run a script with the Python that has PyTorch.
with_torch = ['-c', 'exec "${ROUNDEL_TEST_PYTHON:-/usr/bin/python3}" -B "$@"', 'sh']

gtest_main = dependency('gtest', main: true, include_type: 'system')
launch_dep = declare_dependency(
  link_with: static_library('launch', 'support/launch.cpp', include_directories: test_include,
                            override_options: test_options),
  include_directories: test_include,
)

rapidcheck_dep = cpp.find_library('rapidcheck', has_headers: 'rapidcheck.h')

subdir('base')
subdir('comm')
subdir('bindings')
subdir('bindings/python')
if has_nccl
  subdir('support/gpu_double')
  subdir('cuda')
endif
if has_trainer
  subdir('cluster')
  subdir('cluster/slurm')
  subdir('data')
  subdir('nn')
  test('a mixed model against pytorch', find_program('sh'),
       args: [with_torch, files('nn/mixed_model_test.py'), mixed_models], suite: 'pytorch',
       timeout: 200)
  subdir('train')
  subdir('train/checkpoint')
  subdir('train/language')
  subdir('train/fine_tuning')
  subdir('comm/trace')
  subdir('models')
  subdir('tools')
  subdir('release')
  subdir('setup')
  subdir('docs')
endif
if get_option('b_sanitize') != 'none'
  subdir('sanitizers')
endif
