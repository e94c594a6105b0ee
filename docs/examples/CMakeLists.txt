# cmake -S . -B build -DCMAKE_PREFIX_PATH=<Roundel's prefix> && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(roundel_examples C CXX)

find_package(Roundel 0.1 REQUIRED)

add_executable(train_after train_after.cpp)
target_link_libraries(train_after PRIVATE Roundel::roundel)

add_executable(train_after_c train_after.c)
target_link_libraries(train_after_c PRIVATE Roundel::roundel m)

# A Roundel that was built without the trainer has no such target.
if(TARGET Roundel::train)
  add_executable(own_model own_model.cpp)
  target_link_libraries(own_model PRIVATE Roundel::train)
endif()
