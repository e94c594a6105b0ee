image_tests = executable(
  'image_tests',
  '../support/fixtures.cpp',
  'commands_test.cpp',
  'fuzz_files.cpp',
  'fuzz_test.cpp',
  'image_fixtures.cpp',
  'image_sets_test.cpp',
  'images_test.cpp',
  'pack_test.cpp',
  'text_test.cpp',
  dependencies: [commands_dep, roundel_train_dep, launch_dep, gtest_main],
  override_options: test_options,
)

image_test_settings = {
  'env': job_environment + {
    'ROUNDEL_TEST_TRAIN': train.full_path(),
    'ROUNDEL_TEST_SHARED_DATA': meson.project_source_root() / '../shared/data',
    'OMP_WAIT_POLICY': 'passive',
  },
  'depends': [roundel_program, train],
  'suite': 'data',
  'timeout': 240,
}

test('image data', image_tests, args: '--gtest_filter=-Shared*', kwargs: image_test_settings)

# Status 77 reports it as skipped.
test('image data from other projects', find_program('sh'),
     args: ['-c', 'test -d "$ROUNDEL_TEST_SHARED_DATA" || exit 77; exec "$0" "$1"', image_tests,
            '--gtest_filter=Shared*'],
     kwargs: image_test_settings)

wrapped_calls = []
foreach call : ['open64', 'close', 'pread64', 'write', 'fsync', 'rename', 'stat64', 'lstat64',
                'fstat64', 'opendir', 'readdir64', 'mkostemp64']
  wrapped_calls += '-Wl,--wrap=' + call
endforeach
test('data files on a failing system',
     executable('file_fault_tests', '../support/fixtures.cpp', 'file_faults_test.cpp',
                'image_fixtures.cpp', dependencies: [roundel_data_dep, launch_dep, gtest_main],
                link_args: wrapped_calls, override_options: test_options),
     suite: 'data', timeout: 120)
