# The package is pure Python over the C interface, so `pip install` only has to copy it.
install_subdir(
  'roundel',
  install_dir: import('python').find_installation(pure: true).get_install_dir(),
  exclude_directories: ['__pycache__', 'torch/__pycache__', 'horovod/__pycache__',
                        'horovod/torch/__pycache__'],
  install_tag: 'python-runtime',
)
