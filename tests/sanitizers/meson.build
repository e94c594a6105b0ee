# The tests for a build with -Db_sanitize. tools/check builds only the target "sanitized".
finds_races = get_option('b_sanitize') == 'thread'
sanitizer_environment = {
  # Up to GCC 13, the leak check misreads a loaded library's thread-local block at some addresses
  # and crashes, unless it leaves __tls_get_addr alone.
  'ASAN_OPTIONS': 'strict_init_order=1:verify_asan_link_order=0:intercept_tls_get_addr=0',
  'LSAN_OPTIONS': 'print_suppressions=0:suppressions=' + meson.current_source_dir() / 'leaks.txt',
  'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
  # A suppression can match only a stack that is still in the history.
  'TSAN_OPTIONS': 'halt_on_error=1:history_size=6:suppressions=' +
                  meson.current_source_dir() / 'races.txt',
  # Open MPI's TCP transport, which these ranks do not need, takes two locks in both orders.
  'OMPI_MCA_btl': 'self,vader',
}
sanitized_programs = [base_tests, unit_tests, mpi_tests, helpers_test, c_api_test]

if not finds_races
  # The launcher and Python load it too, so it is not sanitized itself.
  keep_plugins = shared_module('keep-plugins', 'keep_plugins.cpp', cpp_args: '-fno-sanitize=all',
                               link_args: '-fno-sanitize=all')
  sanitizer_environment += {'LD_PRELOAD': keep_plugins.full_path()}
  sanitized_programs += keep_plugins
endif

# The filters drop long repeats of what other cases cover. The simulations have only one thread.
simulations = finds_races ? '*.Random*Jobs*' : '*.RandomLargeJobs*'
test('sanitized base', base_tests, env: sanitizer_environment, suite: 'sanitizers', timeout: 600)
test('sanitized units', unit_tests, args: '--gtest_filter=-' + simulations,
     env: sanitizer_environment, suite: 'sanitizers', timeout: 600)
# ThreadSanitizer may stop a rank for many seconds while it matches reports to its suppressions.
slow_reports = {'ROUNDEL_DEAD_AFTER': '400'}
foreach name, run : {
  'mpi': [[mpi_tests, '--gtest_filter=-*ManyChunks*/OneNode:*ManyChunks*/RoundRobin'],
          slow_reports],
  'mpi without threads': [[mpi_tests, '--gtest_filter=-*ManyChunks*'],
                          {'ROUNDEL_TEST_THREADLESS': '1'}],
  'helpers': [helpers_test, {}],
  'C API': [c_api_test, {}],
}
  if finds_races and name == 'mpi without threads'
    continue
  endif
  test('sanitized ' + name, mpirun, args: [mpirun_flags, '-np', '3', run[0]],
       env: sanitizer_environment + run[1], suite: 'sanitizers', timeout: 600,
       is_parallel: false)
endforeach

if has_trainer
  trainer_environment = sanitizer_environment + program_environment + passive
  jobs_test = ['-B', files('jobs_test.py')]
  # Their ranks compute on one thread, since ThreadSanitizer cannot see GNU OpenMP's barriers.
  test('sanitized jobs', python, args: [jobs_test, 'Jobs'], env: trainer_environment,
       suite: 'sanitizers', timeout: 600)
  test('sanitized data loader', data_tests,
       args: '--gtest_filter=' + (finds_races ? '' : 'Idx.*:Safetensors.*:Order.*:') + 'Prefetcher.*',
       env: trainer_environment, suite: 'sanitizers', timeout: 600)
  sanitized_programs += [train, data_tests]
  if not finds_races
    test('sanitized trainer', train_tests, args: '--gtest_filter=-Program.*',
         env: trainer_environment, suite: 'sanitizers', timeout: 600)
    test('sanitized nn', nn_tests, args: '--gtest_filter=-*FiniteDifferences*:*cnn',
         env: trainer_environment, suite: 'sanitizers', timeout: 600)
    sanitized_programs += [nn_tests, train_tests]
    planted_leak = executable('planted_leak', 'planted_leak.cpp',
                              dependencies: [mpi, dependency('libpng', include_type: 'system')])
    test('a planted leak is reported', python, args: [jobs_test, 'Leaks'],
         env: sanitizer_environment + {'ROUNDEL_TEST_PLANTED_LEAK': planted_leak.full_path()},
         suite: 'sanitizers', timeout: 120)
    sanitized_programs += planted_leak
  endif
endif

alias_target('sanitized', sanitized_programs)
