# A user's project, built against an installed stepwatch.
cmake_minimum_required(VERSION 3.22)
project(outside CXX)
find_package(stepwatch REQUIRED)
add_executable(trainer trainer.cpp)
target_link_libraries(trainer PRIVATE stepwatch::client)
