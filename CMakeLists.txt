cmake_minimum_required(VERSION 3.22)
project(gemmd VERSION 0.1.0 LANGUAGES C DESCRIPTION "A GEMM service for GPU nodes")

option(GEMMD_CUDA "Build the CUDA worker, if nvcc is found" ON)
option(GEMMD_TESTS "Build the tests and the benchmark" ${PROJECT_IS_TOP_LEVEL})
set(GEMMD_SANITIZE "" CACHE STRING "Sanitizers for the host code, as -fsanitize= takes them")

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/toolchain.cmake)
include(cmake/folder.cmake)

add_subdirectory(protocol)
add_subdirectory(gemm)
