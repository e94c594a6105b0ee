train_support = static_library(
  'train-support', 'fixtures.cpp', 'reference.cpp',
  include_directories: test_include, dependencies: train_parts_dep,
  override_options: ['optimization=1'],  # The reference is slow enough.
)
train_support_dep = declare_dependency(link_with: train_support, include_directories: test_include,
                                       dependencies: train_parts_dep)

# Compiled once, and linked with a back end: the CPU, the double of a GPU, or a real one.
kernel_suite = static_library(
  'kernel-suite', 'layer_cases.cpp', 'network_test.cpp', 'optimizer_test.cpp',
  dependencies: [train_support_dep, gtest], override_options: test_options,
)
kernel_suite_dep = declare_dependency(link_whole: kernel_suite,
                                      dependencies: [train_support_dep, gtest_main])

train_tests = executable(
  'train_tests', 'back_end_cpu.cpp', 'data_test.cpp', 'program_test.cpp', 'settings_test.cpp',
  'host_network_test.cpp',
  dependencies: [kernel_suite_dep, roundel_train_dep, launch_dep], override_options: test_options,
)

# Some tests run more threads than a small machine has cores.
passive = {'OMP_WAIT_POLICY': 'passive'}

test('train units', train_tests, args: '--gtest_filter=-Program.*', env: passive,
     suite: 'train', timeout: 240)

# The back end's own loops are compiled once for each vector unit.
if host_machine.cpu_family() == 'x86_64'
  foreach unit : ['AVX2', 'SSE41']
    test('train kernels on ' + unit, train_tests,
         args: '--gtest_filter=EveryLayer.Matches*:Network.*:Optimizer.*',
         env: passive + {'ONEDNN_MAX_CPU_ISA': unit}, suite: 'train', timeout: 240)
  endforeach
endif

program_environment = {
  'ROUNDEL_TEST_MPIRUN': ' '.join(test_launcher),
  'ROUNDEL_TEST_TRAIN': train.full_path(),
  'CUDA_VISIBLE_DEVICES': '',  # These test the CPU, on a machine with GPUs too.
  'OMPI_MCA_btl_tcp_if_include': 'lo',  # Open MPI 5 may complain of other interfaces.
}

test('train program', train_tests, args: '--gtest_filter=Program.*', env: program_environment,
     depends: train, suite: 'train', timeout: 300, is_parallel: false)

foreach name, part : {'steps': ['Steps', 'train'], 'norms': ['Norms', 'slow'],
                      'dialogues': ['Dialogues', 'train'], 'real dialogues': ['RealDialogues', 'slow']}
  test('train scenarios, ' + name, find_program('python3'),
       args: ['-B', files('scenarios_test.py'), part[0]], suite: part[1], timeout: 400,
       env: program_environment + {'ROUNDEL_TEST_TOOL': roundel_program.full_path()},
       depends: [train, roundel_program])
endforeach

with_torch = ['-c', 'exec "${ROUNDEL_TEST_PYTHON:-/usr/bin/python3}" -B "$@"', 'sh']
foreach name, script : {'train': 'pytorch_test.py', 'large models': 'models_test.py'}
  test(name + ' against pytorch', find_program('sh'), args: [with_torch, files(script)],
       env: program_environment, depends: train, suite: 'pytorch', timeout: 900, is_parallel: false)
endforeach

if not has_gpu_trainer
  subdir_done()
endif

# For a real GPU, so meson test does not run it.
gpu_kernel_tests = executable(
  'gpu_kernel_tests', 'back_end_cuda.cpp', 'gpu_precision_test.cpp',
  dependencies: [kernel_suite_dep, roundel_train_dep],
  override_options: test_options, kwargs: with_gpu_trainer,
)

test('train with the real cudnn',
     executable('cudnn_descriptors_test', 'cudnn_descriptors_test.cpp',
                '../../cuda/nn/cudnn_descriptors.cpp', '../../cuda/nn/memory.cpp',
                dependencies: [train_support_dep, roundel_train_dep, cuda_headers, cudart, cudnn,
                               gtest_main],
                override_options: test_options, kwargs: with_gpu_trainer),
     suite: 'gpu', timeout: 120)

if not is_variable('gpu_double_dep')
  subdir_done()
endif

# The back end's own objects on the double. Link it in place of the module.
trainer_on_double = static_library(
  'trainer-on-double',
  'kernels_on_host.cpp',
  '../support/gpu_double/cublas.cpp',
  '../support/gpu_double/cudnn_convolution.cpp',
  '../support/gpu_double/cudnn_objects.cpp',
  objects: gpu_trainer_host_code.extract_all_objects(recursive: false),
  # In this order, so that the double's launch.cuh is the one found.
  include_directories: ['../support/gpu_double', '../../cuda', public_include, source_include],
  dependencies: gpu_double_headers,
)
trainer_on_double_dep = declare_dependency(
  link_whole: trainer_on_double,
  dependencies: [train_parts_dep, roundel_on_double_dep, dl],
)

double_kernel_tests = executable(
  'double_kernel_tests', objects: gpu_kernel_tests.extract_all_objects(recursive: false),
  dependencies: [kernel_suite_dep, trainer_on_double_dep],
)
test('train kernels on the gpu double', double_kernel_tests, env: {'ROUNDEL_TEST_GPU_SEED': '2'},
     suite: 'gpu', timeout: 240)

gpu_replica_test = executable(
  'gpu_replica_test', 'gpu_algorithms_test.cpp', 'gpu_replica_test.cpp', 'gpu_training_test.cpp',
  dependencies: [mpi_world_dep, train_support_dep, trainer_on_double_dep, cuda_headers],
  override_options: test_options,
)
foreach ranks, filter : {'2': '-GpuTraining.*', '3': 'GpuTraining.*'}
  test('train @0@ replicas on the gpu double'.format(ranks), mpirun,
       args: [mpirun_flags, '-np', ranks, gpu_replica_test, '--gtest_filter=' + filter],
       suite: 'gpu', timeout: 120, is_parallel: false)
endforeach

double_train = executable('double_train', objects: train.extract_all_objects(recursive: false),
                          dependencies: trainer_on_double_dep)
test('train program on the gpu double',
     executable('gpu_program_test', 'dropped_waits_test.cpp', 'gpu_program_test.cpp',
                dependencies: [train_support_dep, roundel_train_dep, launch_dep, gtest_main],
                override_options: test_options),
     env: {
       'ROUNDEL_TEST_MPIRUN': ' '.join(test_launcher),
       'ROUNDEL_TEST_TRAIN': double_train.full_path(),
       'ROUNDEL_TEST_KERNELS': double_kernel_tests.full_path(),
       # Open MPI 4.1's mpirun often garbles the notice that MPI_Abort sends it, and may then crash.
       'OMPI_MCA_orte_execute_quiet': '1',
     },
     depends: [double_train, double_kernel_tests], suite: 'gpu', timeout: 400, is_parallel: false)
