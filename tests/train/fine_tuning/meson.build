test('fine-tuning and evaluation', find_program('python3'), args: ['-B', files('workflow_test.py')],
     env: language_environment, depends: [train, roundel_program], suite: 'slow', timeout: 400,
     priority: -1)

# tools/check --all installs this Python, with timm and Transformers.
test('fine-tuning against timm and transformers', find_program('sh'),
     args: ['-c', 'test -x "$0" || exit 77; exec "$0" -B "$@"', newest_python,
            files('libraries_test.py')],
     env: language_environment, suite: 'python', timeout: 900, priority: -1)
