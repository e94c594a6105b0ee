# The library for other languages than C++.
subdir('c')
if get_option('python')
  subdir('python')
endif
