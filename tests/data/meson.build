data_tests = executable(
  'data_tests',
  '../support/fixtures.cpp',
  'fuzz_files.cpp',
  'fuzz_test.cpp',
  'codec_fixtures.cpp',
  'image_fixtures.cpp',
  'index/index_test.cpp',
  'labels/label_file_test.cpp',
  'loader_test.cpp',
  'text/text_test.cpp',
  'vision/augmentation_test.cpp',
  'vision/codecs_test.cpp',
  'vision/discovery_test.cpp',
  'vision/image_sets_test.cpp',
  'vision/images_test.cpp',
  dependencies: [roundel_data_dep, roundel_dep, launch_dep, gtest_main],
  override_options: test_options,
)

data_test_settings = {
  'env': job_environment + {
    'ROUNDEL_TEST_TRAIN': train.full_path(),
    'ROUNDEL_TEST_SHARED_DATA': meson.project_source_root() / '../shared/data',
    'OMP_WAIT_POLICY': 'passive',
  },
  'depends': [roundel_program, train],
  'suite': 'data',
  'timeout': 240,
}

left_out = '-Shared*' + (libcsv.found() ? '' : ':*Csv*') + (has_stb ? '' : ':*Bmp*')
test('data sets and formats', data_tests, args: '--gtest_filter=' + left_out,
     kwargs: data_test_settings)

test('data of language models',
     executable('language_data_tests', '../support/fixtures.cpp', 'language/bpe_tokenizer_test.cpp',
                'language/chat_template_test.cpp', 'language/corpus_test.cpp',
                dependencies: [roundel_data_dep, json, launch_dep, gtest_main],
                override_options: test_options),
     suite: 'data', timeout: 120)

# tools/check --all installs this Python, with Transformers and the two models' tokenizers.
test('python tokenizers', find_program('sh'),
     args: ['-c', 'test -x "$0" || exit 77; exec "$0" "$@"',
            meson.project_source_root() / '.cache/pytorch-2.14/bin/python',
            files('language/tokenizers_test.py'), roundel_program,
            meson.project_source_root() / '../shared/data'],
     suite: 'python', timeout: 240)

# Status 77 reports a test as skipped.
if_shared_data = ['-c', 'test -d "$ROUNDEL_TEST_SHARED_DATA" || exit 77; exec "$0" "$1"']
test('image data from other projects', find_program('sh'),
     args: [if_shared_data, data_tests, '--gtest_filter=Shared*'], kwargs: data_test_settings)

wrapped_calls = []
foreach call : ['open64', 'close', 'pread64', 'write', 'fsync', 'rename', 'stat64', 'fstat64']
  wrapped_calls += '-Wl,--wrap=' + call
endforeach
test('data files on a failing system',
     executable('file_fault_tests', '../support/fixtures.cpp', 'formats/file_faults_test.cpp',
                'image_fixtures.cpp', dependencies: [roundel_data_dep, launch_dep, gtest_main, dl],
                link_args: wrapped_calls, export_dynamic: true, override_options: test_options),
     suite: 'data', timeout: 120)
