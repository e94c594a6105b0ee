# The other scripts here prove a whole set-up, take minutes and download packages: run them by hand.
test('debian package', find_program('package_test'), args: meson.project_build_root(),
     env: {'ROUNDEL_TEST_MPIRUN': ' '.join(test_launcher)}, suite: 'slow', timeout: 300,
     is_parallel: false)

test('layout', find_program('python3'), args: ['-B', files('layout_test.py')], suite: 'slow',
     timeout: 300)
