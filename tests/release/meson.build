# Programs of release 0.1.0, which see nothing of this tree but include/ and the shared libraries.
add_languages('c', native: false)

release_options = ['optimization=0', 'unity=off', 'c_std=c99', 'cpp_std=c++17']
release_environment = {
  'ROUNDEL_TEST_MPIRUN': ' '.join(test_launcher),
  'ROUNDEL_TEST_LIBRARY': roundel_library.full_path(),
}
release_programs = []
foreach language : ['c', 'cpp']
  release_programs += executable(
    'release_' + language, 'programs/library.' + language,
    include_directories: public_include,
    link_with: roundel_library,
    dependencies: mpi,
    override_options: release_options,
  )
  release_environment += {
    'ROUNDEL_TEST_RELEASE_' + language.to_upper(): release_programs[-1].full_path(),
  }
endforeach
test('release 0.1.0, library', find_program('python3'),
     args: ['-B', files('release_test.py'), 'Library'], env: release_environment,
     depends: release_programs, suite: 'slow', timeout: 300)

if not has_trainer
  subdir_done()
endif

release_trainer = executable(
  'release_trainer', 'programs/trainer.cpp',
  include_directories: public_include,
  link_with: roundel_train_library,
  override_options: release_options,
)
release_environment += {
  'ROUNDEL_TEST_RELEASE_TRAINER': release_trainer.full_path(),
  'ROUNDEL_TEST_TOOL': roundel_program.full_path(),
}
test('release 0.1.0, trainer', find_program('python3'),
     args: ['-B', files('release_test.py'), 'Trainer'],
     env: program_environment + release_environment,
     depends: [release_trainer, train, roundel_program], suite: 'slow', timeout: 400)
