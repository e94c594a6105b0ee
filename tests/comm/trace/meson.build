profile_tests = executable(
  'profile_tests', 'profiler_test.cpp', 'bottleneck_test.cpp',
  dependencies: [roundel_train_dep, mpi_world_dep], override_options: test_options,
)
test('profiles and verdicts', mpirun, args: [mpirun_flags, '-np', '3', profile_tests],
     suite: 'library', timeout: 120, is_parallel: false)

executable('step_cost', 'step_cost.cpp', dependencies: roundel_train_dep,
           override_options: ['optimization=1'])

planted = executable('planted', 'planted.cpp', dependencies: roundel_train_dep,
                     override_options: test_options)
embedder = executable('embedder', 'embedder.cpp', dependencies: roundel_dep,
                      override_options: test_options)
planting = job_environment + {
  'ROUNDEL_TEST_TRAIN': train.full_path(),
  'ROUNDEL_TEST_PLANTED': planted.full_path(),
  'ROUNDEL_TEST_EMBEDDER': embedder.full_path(),
  'PYTHONPATH': meson.current_source_dir() / '../../cluster',
  'PYTHONDONTWRITEBYTECODE': '1',
}
planted_run = {'env': planting + {'CUDA_VISIBLE_DEVICES': ''}, 'depends': [planted, embedder],
               'timeout': 200}
python = find_program('python3')

test('planted causes', python, args: [files('bottleneck_test.py'), 'Causes'], suite: 'train',
     is_parallel: false, kwargs: planted_run)
test('planted slow link', find_program('../../cluster/isolated'),
     args: ['python3', files('bottleneck_test.py'), 'AcrossHosts'], suite: 'root', is_parallel: false,
     kwargs: planted_run)
test('timeline', python, args: [files('timeline_test.py'), 'Training', 'Embedded'], suite: 'train',
     kwargs: planted_run)
test('timeline across clocks', python, args: [files('timeline_test.py'), 'OtherClock'],
     suite: 'root', kwargs: planted_run)
test('tensorboard', find_program('with_tensorboard'), args: files('tensorboard_test.py'),
     suite: 'pytorch', kwargs: planted_run)

if is_variable('trainer_on_double_dep')
  planted_on_double = executable(
    'planted_on_double', objects: planted.extract_all_objects(recursive: false),
    dependencies: trainer_on_double_dep,
  )
  test('verdict on the gpu double', python, args: [files('bottleneck_test.py'), 'OnTheGpuDouble'],
       env: planting + {'ROUNDEL_TEST_PLANTED_ON_DOUBLE': planted_on_double.full_path()},
       depends: planted_on_double, suite: 'gpu', timeout: 200, is_parallel: false)
endif
