test('train settings',
     executable('settings_tests', 'config_file_test.cpp', 'resume_test.cpp', 'settings_test.cpp',
                '../launch/memory_check_test.cpp',
                dependencies: [train_support_dep, roundel_train_dep, gtest_main],
                override_options: test_options),
     env: passive, suite: 'train', timeout: 120)

test('repeating a run from config.toml', find_program('python3'), args: ['-B', files('config_test.py')],
     env: program_environment, depends: train, suite: 'slow', priority: -1, timeout: 240)

# The manual's tests compare docs/settings.md with what this prints.
settings_markdown = executable('settings_markdown', 'settings_markdown.cpp',
                               dependencies: roundel_train_dep, override_options: test_options)
