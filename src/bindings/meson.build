# The library for other languages than C++.
subdir('c')
