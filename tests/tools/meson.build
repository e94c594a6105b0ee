study_test = executable('study_test', 'study_test.cpp', include_directories: tool_include,
                        dependencies: [commands_dep, roundel_train_dep, gtest_main], override_options: test_options)
test('predictions and charts', study_test, suite: 'train', timeout: 60)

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
