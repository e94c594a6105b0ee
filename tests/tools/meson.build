tool_tests = executable(
  'tool_tests',
  '../data/codec_fixtures.cpp', '../data/image_fixtures.cpp', '../support/fixtures.cpp',
  'commands_test.cpp', 'pack_test.cpp', 'scale_and_charts_test.cpp',
  dependencies: [commands_dep, roundel_train_dep, launch_dep, gtest_main],
  override_options: test_options,
)
test('pack, predict, scale and charts', tool_tests, args: '--gtest_filter=-Shared*',
     kwargs: data_test_settings)
test('training on data from other projects', find_program('sh'),
     args: [if_shared_data, tool_tests, '--gtest_filter=Shared*'], kwargs: data_test_settings)

foreach name, script : {
  'report': 'report_test.py',
  'scale': 'scale_test.py',
  'benchmark table': 'table_test.py',
  'peer versions': 'peers_test.py',
}
  test(name, find_program('python3'), args: files(script),
       env: job_environment + {'CUDA_VISIBLE_DEVICES': '', 'PYTHONDONTWRITEBYTECODE': '1'},
       depends: [roundel_program, train], suite: 'train', timeout: 120)
endforeach
