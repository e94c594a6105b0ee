language_environment = program_environment + {'ROUNDEL_TEST_TOOL': roundel_program.full_path()}
if is_variable('double_train')
  language_environment += {'ROUNDEL_TEST_DOUBLE_TRAIN': double_train.full_path()}
endif
test('language models', find_program('python3'), args: ['-B', files('language_test.py')],
     env: language_environment, depends: [train, roundel_program], suite: 'slow', timeout: 400,
     priority: -1)

# tools/check --all installs this Python, with Transformers, PEFT and the two published models.
foreach name : ['Tiny', 'Published']
  test(name.to_lower() + ' language models against transformers', find_program('sh'),
       args: ['-c', 'test -x "$0" || exit 77; exec "$0" -B "$@"', newest_python,
              files('transformers_test.py'), name],
       env: language_environment, suite: 'python', timeout: 600, priority: -1)
endforeach
