test('slurm', find_program('slurm_test'), args: train, suite: 'root', timeout: 600,
     is_parallel: false)

folder_lock_test = executable('folder_lock_test', 'folder_lock_test.cpp',
                              include_directories: test_include,
                              dependencies: [roundel_train_dep, gtest_main],
                              override_options: test_options)
test('folder lock', folder_lock_test, suite: 'train', timeout: 60)
