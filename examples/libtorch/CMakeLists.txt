cmake_minimum_required(VERSION 3.20)
project(despeckle LANGUAGES CXX)

find_package(fastshard 0.3 REQUIRED COMPONENTS torch)

add_executable(despeckle despeckle.cpp)
target_link_libraries(despeckle PRIVATE fastshard::torch)
