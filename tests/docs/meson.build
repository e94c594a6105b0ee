test('manual', find_program('python3'), args: ['-B', files('docs_test.py')],
     env: program_environment + {'ROUNDEL_TEST_ROUNDEL': roundel_program.full_path(),
                                 'ROUNDEL_TEST_SETTINGS_MARKDOWN': settings_markdown.full_path()},
     depends: [train, roundel_program, settings_markdown], suite: 'slow', timeout: 400)
