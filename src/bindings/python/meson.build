# The package is pure Python over the C interface, so `pip install` only has to copy it.
caches = []
foreach folder : ['.', 'torch', 'horovod', 'horovod/_path', 'horovod/common', 'horovod/runner',
                  'horovod/runner/util', 'horovod/torch', 'horovod/torch/elastic']
  caches += folder == '.' ? '__pycache__' : folder / '__pycache__'
endforeach
install_subdir(
  'roundel',
  install_dir: import('python').find_installation(pure: true).get_install_dir(),
  exclude_directories: caches,
  install_tag: 'python-runtime',
)
