# The folders mirror src/comm. The files here are the fixture of the conformance suite.

# The simulator is optimised, because it runs thousands of rounds for each of 1,024 ranks.
simulated_job = static_library('simulated-job', '../support/simulated_job.cpp',
                               include_directories: [test_include, project_includes],
                               override_options: 'optimization=1')
unit_tests = executable(
  'unit_tests', 'collectives/schedule_test.cpp', 'ddp/autotuner_test.cpp',
  'ddp/hooks/hook_registry_test.cpp', 'protocol/negotiation_test.cpp', 'protocol/planning_test.cpp',
  include_directories: test_include,
  link_with: [simulated_job, gpu_back_end],  # A unity build pulls in the whole engine.
  dependencies: [roundel_parts_dep, gpu_back_end_needs, gtest_main, rapidcheck_dep],
  override_options: test_options,
)
test('units', unit_tests, suite: 'library', timeout: 180)

# It replaces operator new, so it is a program of its own.
growth_test = executable('growth_test', 'protocol/growth_test.cpp',
                         include_directories: test_include, link_with: simulated_job,
                         dependencies: [roundel_parts_dep, gtest_main],
                         override_options: test_options)
test('growth to 4,096 ranks', growth_test, args: '--gtest_filter=-*/65536', suite: 'library',
     timeout: 180)
test('growth to 65,536 ranks', growth_test, args: '--gtest_filter=*/65536',
     suite: ['slow', 'exhaustive'], timeout: 900)

mpi_world = static_library('mpi-world', '../support/mpi_world.cpp',
                           include_directories: [test_include, public_include],
                           dependencies: [mpi, gtest], override_options: test_options)
# Supplies main().
mpi_world_dep = declare_dependency(link_with: mpi_world, dependencies: [mpi, gtest],
                                   include_directories: [test_include, public_include])

# Compiled once, and linked with a place for its tensors: the host here, a GPU in ../cuda.
conformance = static_library(
  'conformance',
  'collectives/collectives_test.cpp', 'collectives/rooted_test.cpp',
  'collectives/rows_test.cpp', 'conformance.cpp', 'engine/point_to_point_test.cpp',
  'ddp/gradients_test.cpp', 'ddp/hooks/compression_test.cpp', 'ddp/hooks/serial_methods.cpp',
  'ddp/hooks/sharding_test.cpp', 'engine/membership_test.cpp', 'engine/misuse_test.cpp',
  'serial.cpp',
  include_directories: source_include,
  dependencies: mpi_world_dep,
  override_options: test_options,
)
conformance_dep = declare_dependency(link_whole: conformance, dependencies: mpi_world_dep)

mpi_tests = executable('mpi_tests', 'ddp/autotune_test.cpp', 'engine/engine_test.cpp',
                       'host_place.cpp', dependencies: [roundel_dep, conformance_dep],
                       override_options: test_options)
foreach ranks : ['1', '2', '3', '5', '8']
  test('mpi on @0@ ranks'.format(ranks), mpirun, args: [mpirun_flags, '-np', ranks, mpi_tests],
       suite: ranks in ['2', '8'] ? ['slow', 'library'] : 'library', timeout: 240,
       is_parallel: false)
endforeach
test('mpi on 3 ranks without threads', mpirun, args: [mpirun_flags, '-np', '3', mpi_tests],
     env: {'ROUNDEL_TEST_THREADLESS': '1'}, suite: 'library', timeout: 240, is_parallel: false)

idle_test = executable('idle_test', 'engine/idle_test.cpp',
                       dependencies: [roundel_dep, mpi_world_dep], override_options: test_options)
test('idle ranks', mpirun, args: [mpirun_flags, '-np', '2', idle_test], suite: 'library',
     timeout: 120, is_parallel: false)
traffic_test = executable('traffic_test', 'collectives/traffic_test.cpp',
                          dependencies: [roundel_dep, mpi_world_dep], override_options: test_options)
test('traffic between 14 nodes', mpirun, args: [mpirun_flags, '-np', '14', traffic_test],
     suite: 'library', timeout: 180, is_parallel: false)
large_test = executable('large_test', 'collectives/large_test.cpp',
                        dependencies: [roundel_dep, mpi_world_dep], override_options: test_options)
test('more than 2^31 elements', mpirun, args: [mpirun_flags, '-np', '2', large_test],
     suite: 'large', timeout: 600, is_parallel: false)

# It links the library's objects, as only their calls can be wrapped.
zero_copy_test = executable(
  'zero_copy_test', 'ddp/zero_copy_test.cpp',
  link_with: gpu_back_end,
  link_args: '-Wl,--wrap=memcpy,--wrap=memmove',
  dependencies: [roundel_parts_dep, gpu_back_end_needs, mpi_world_dep],
  override_options: test_options,
)
test('zero copy on 5 ranks', mpirun, args: [mpirun_flags, '-np', '5', zero_copy_test],
     suite: 'library', timeout: 120, is_parallel: false)

scenarios = executable('scenarios', 'engine/scenarios.cpp', dependencies: roundel_dep,
                       override_options: test_options)
job_environment = {
  'ROUNDEL_TEST_MPIRUN': ' '.join(test_launcher),
  'ROUNDEL_TEST_MPI_TESTS': mpi_tests.full_path(),
  'ROUNDEL_TEST_SCENARIOS': scenarios.full_path(),
  'ROUNDEL_TEST_TOOL': roundel_program.full_path(),
}
jobs_test = executable('jobs_test', 'health/doctor_test.cpp', 'engine/jobs_test.cpp',
                       dependencies: [launch_dep, commands_dep, roundel_train_dep, gtest_main],
                       override_options: test_options)
test('whole jobs', jobs_test, env: job_environment, depends: [scenarios, roundel_program],
     suite: 'library', timeout: 300, is_parallel: false)
