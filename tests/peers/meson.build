test('peer versions', find_program('python3'), args: files('run_test.py'), suite: 'library',
     timeout: 60)
