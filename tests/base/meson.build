# The tests of the lower layers that need no MPI share one program.
base_tests = executable(
  'base_tests', 'base_test.cpp', 'output_queue_test.cpp', '../comm/health/health_test.cpp',
  '../comm/settings/settings_test.cpp', '../comm/transport/topology_test.cpp',
  include_directories: test_include,
  link_with: gpu_back_end,  # A unity build pulls in the whole engine.
  dependencies: [roundel_parts_dep, gpu_back_end_needs, gtest_main],
  override_options: test_options,
)
test('base units', base_tests, suite: 'library', timeout: 180)
