test('checkpoint and metrics units',
     executable('checkpoint_tests', 'files_test.cpp', '../metrics/step_log_test.cpp',
                dependencies: [train_support_dep, roundel_train_dep, gtest_main],
                override_options: test_options),
     suite: 'train', timeout: 60)

python = find_program('python3')
resume_test = ['-B', files('resume_test.py')]

foreach name, part : {'resuming': 'Resuming', 'checkpoint files': 'Files', 'stopping': 'Stopping'}
  test(name, python, args: [resume_test, part], env: program_environment, depends: train,
       suite: 'train', timeout: 300)
endforeach

methods_test = ['-B', files('methods_test.py')]
foreach name, part : {'sharded optimizer': ['Sharding', 'train'], 'exchange methods': ['Methods', 'slow'],
                      'PowerSGD on Fashion-MNIST': ['FashionMnist', ['slow', 'exhaustive']]}
  test(name, python, args: [methods_test, part[0]], env: program_environment, depends: train,
       suite: part[1], timeout: 400)
endforeach

test('soak of kills', python, args: [resume_test, 'Soak'], env: program_environment, depends: train,
     suite: 'slow', timeout: 900)

test('full disk', find_program('unshare'), args: ['--mount', python.full_path(), resume_test, 'FullDisk'],
     env: program_environment, depends: train, suite: 'root', timeout: 300)

file_faults = shared_module('file-faults', 'file_faults.cpp',
                            dependencies: cpp.find_library('dl', required: false))
unreceived = shared_module('unreceived', 'unreceived.cpp', dependencies: mpi)
preloads = {'ROUNDEL_TEST_FILE_FAULTS': file_faults.full_path(),
            'ROUNDEL_TEST_UNRECEIVED': unreceived.full_path()}
disturbed = {'env': program_environment + preloads, 'depends': [train, file_faults, unreceived],
             'timeout': 900}
lost_work_test = ['-B', files('lost_work_test.py')]
file_faults_test = ['-B', files('file_faults_test.py')]

zero_test = ['-B', files('zero_test.py')]
test('zero stages', python, args: [zero_test, 'Stages'], suite: 'slow', kwargs: disturbed)
test('zero with batch norm', python, args: [zero_test, 'BatchNorm'], suite: 'slow', kwargs: disturbed)
test('checkpoints in parts', python, args: [zero_test, 'Parts'], suite: 'train', kwargs: disturbed)
test('parts without a shared folder', python, args: [zero_test, 'Unshared'], suite: 'root',
     kwargs: disturbed)
test('ways to stop', python, args: [lost_work_test, 'Signals', 'Pipes', 'Saving'], suite: 'train',
     kwargs: disturbed)
test('unreadable files', python, args: [file_faults_test, 'Reading'], suite: 'train',
     kwargs: disturbed)
test('indexes of data in a job', python, args: ['-B', files('indexes_test.py')], suite: 'train',
     kwargs: disturbed)
test('unreadable data with every method', python, args: [file_faults_test, 'EveryMethod'],
     suite: 'slow', kwargs: disturbed)
test('a fault at every file operation', python, args: [file_faults_test, 'EveryOperation'],
     suite: 'slow', is_parallel: false, kwargs: disturbed)
test('small disk and slow link', find_program('unshare'),
     args: ['--mount', '--net', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh',
            python.full_path(), lost_work_test, 'SmallDisk', 'SlowLink'],
     suite: 'root', kwargs: disturbed)

if is_variable('double_train')
  on_the_double = {
    'env': {'ROUNDEL_TEST_MPIRUN': ' '.join(test_launcher),
            'ROUNDEL_TEST_TRAIN': double_train.full_path()} + preloads,
    'depends': [double_train, file_faults],
    'timeout': 300,
  }
  test('resuming on the gpu double', python, args: [resume_test, 'OnGpus'], suite: 'gpu',
       kwargs: on_the_double)
  test('unreadable data on the gpu double', python, args: [file_faults_test, 'OnGpus'], suite: 'slow',
       kwargs: on_the_double)
  test('zero on the gpu double', python, args: [zero_test, 'OnGpus'], suite: 'slow',
       kwargs: on_the_double)
  test('exchange methods on the gpu double', python, args: [methods_test, 'OnGpus'], suite: 'slow',
       kwargs: on_the_double)
endif
