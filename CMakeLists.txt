cmake_minimum_required(VERSION 3.22)
project(gemmd VERSION 0.1.0 LANGUAGES C DESCRIPTION "A GEMM service for GPU nodes")

include(CMakeDependentOption)
option(GEMMD_PROGRAMS "Build the daemon and the tools, not libgemmd alone" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(GEMMD_CUDA "Build the CUDA worker, if nvcc is found" ON GEMMD_PROGRAMS OFF)
cmake_dependent_option(GEMMD_TESTS "Build the tests and the benchmark" ON GEMMD_PROGRAMS OFF)
option(GEMMD_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)
option(GEMMD_WERROR "Treat compiler warnings as errors" ${PROJECT_IS_TOP_LEVEL})
set(GEMMD_SANITIZE "" CACHE STRING "Sanitizers for the host code, as -fsanitize= takes them")

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/libraries.cmake)
include(cmake/folder.cmake)

add_subdirectory(protocol)
add_subdirectory(client/lib)
add_library(gemmd::gemmd ALIAS gemmd_shared)

if(GEMMD_PROGRAMS)
  add_subdirectory(kernels)
  add_subdirectory(gemm)
  add_subdirectory(daemon)
  add_subdirectory(client/gemmctl)
  add_subdirectory(client/blas)
endif()

if(GEMMD_PROGRAMS OR SKBUILD)
  add_subdirectory(client/python)
endif()

if(GEMMD_PROGRAMS)
  include(cmake/install.cmake)
  add_subdirectory(systemd)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/package.cmake)
  endif()
endif()

if(GEMMD_TESTS)
  # The objects go elsewhere, so that tests/ in the build folder holds only what runs.
  add_subdirectory(tests test-objects)
endif()
