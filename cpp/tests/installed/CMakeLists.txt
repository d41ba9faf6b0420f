# A user's project: it sees fastshard only as `cmake --install` left it.
cmake_minimum_required(VERSION 3.20)
project(installed_tests LANGUAGES CXX)

include(../../../cmake/TestDependencies.cmake)
find_package(fastshard REQUIRED)

add_executable(installed_tests views_test.cpp)
target_link_libraries(installed_tests PRIVATE fastshard::torch fastshard::xtensor Catch2::Catch2WithMain)
add_subdirectory(../../../examples/libtorch example)
