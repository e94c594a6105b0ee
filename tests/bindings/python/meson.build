python_environment = {
  'ROUNDEL_TEST_MPIRUN': ' '.join(test_launcher),
  'ROUNDEL_TEST_ROUNDEL': has_trainer ? roundel_program.full_path() : '',
  'ROUNDEL_LIBRARY': roundel_library.full_path(),
  'PYTHONPATH': meson.project_source_root() / 'src/bindings/python',
  'PYTHONDONTWRITEBYTECODE': '1',
}
# tools/check --all installs these. The first has the oldest Python that the package supports.
oldest_python = meson.project_source_root() / '.cache/pytorch-2.10/bin/python'
newest_python = meson.project_source_root() / '.cache/pytorch-2.14/bin/python'
three_ranks = test_launcher + ['-np', '3']

# Each is a name, a Python, the launcher of its ranks if the test does not start them, and a file.
python_tests = [
  ['context', newest_python, three_ranks, files('context_test.py')],
  ['context, oldest', oldest_python, three_ranks, files('context_test.py')],
  ['jobs', newest_python, [], files('job_test.py')],
  ['torch.distributed', newest_python, three_ranks, files('process_group_test.py')],
  ['torch.distributed, oldest', oldest_python, three_ranks, files('process_group_test.py')],
  ['torch jobs', newest_python, [], files('torch_job_test.py')],
  ['horovod', newest_python, three_ranks, files('horovod_test.py')],
  ['horovod launchers', oldest_python, [], files('horovod_launch_test.py')],
  ['install', oldest_python, [], [files('install_test.py'), oldest_python, newest_python]],
]
if has_trainer
  python_tests += [['run folder', newest_python, [], files('run_folder_test.py')]]
endif
foreach case : python_tests
  test('python ' + case[0], find_program('sh'),
       args: ['-c', 'test -x "$0" || exit 77; exec "$@"', case[1], case[2], case[1], case[3]],
       env: python_environment, depends: roundel_library, suite: 'python', timeout: 400,
       is_parallel: false)
endforeach
