# The manual's recipe for a task, added to the registry as one more name in task_names would add it.
task_recipe = '../../../docs/examples/recipes/task'
train_next_byte = executable(
  'train_next_byte', task_recipe / 'task.cpp', task_recipe / 'train_next_byte.cpp',
  configure_file(input: task_registry_template, output: 'registry.cpp',
                 configuration: {'tasks': ') TASK('.join(task_names + 'next_byte')}),
  dependencies: roundel_train_dep, override_options: test_options, kwargs: with_gpu_trainer,
)

task_tests = executable(
  'task_tests', 'recipe_test.cpp', 'task_test.cpp',
  dependencies: [train_support_dep, roundel_train_dep, launch_dep, gtest_main],
  override_options: test_options,
)
test('train tasks', task_tests, depends: train_next_byte, suite: 'train', timeout: 120,
     env: program_environment + {'ROUNDEL_TEST_TRAIN': train_next_byte.full_path()})
