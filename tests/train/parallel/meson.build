train_tied = executable('train_tied', 'train_tied.cpp', include_directories: test_include,
                        dependencies: roundel_train_dep, override_options: test_options,
                        kwargs: with_gpu_trainer)
parallel_tests = executable(
  'parallel_tests', 'tied_model_test.cpp',
  dependencies: [train_support_dep, roundel_train_dep, launch_dep, gtest_main],
  override_options: test_options,
)
test('train with shared and frozen weights', parallel_tests, depends: train_tied, suite: 'train',
     timeout: 120, env: program_environment + {'ROUNDEL_TEST_TRAIN': train_tied.full_path()})
