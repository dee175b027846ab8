# What the suites share.
gemmd_test_library(bench-report
  SOURCES floors.c kernel/cases.c options.c report.c shape.c stopwatch.c
  LIBRARIES protocol PkgConfig::jansson)

if(GEMMD_SANITIZE)
  return() # Its times would mean nothing.
endif()

# For rates/fit.py: the cost model, beside a copy of its rates in which they are variables.
set(planner ${PROJECT_SOURCE_DIR}/gemm/plan)
add_custom_command(OUTPUT rates/plan_cost.c rates/plan_rates.h
  COMMAND mkdir -p rates
  COMMAND cp ${planner}/plan_cost.c rates/
  COMMAND sed "s/^static const /__attribute__((visibility(\"default\"))) /"
          ${planner}/plan_rates.h > rates/plan_rates.h
  DEPENDS ${planner}/plan_cost.c ${planner}/plan_rates.h
  VERBATIM)
add_library(plan-model MODULE)
gemmd_test_target(plan-model SOURCES rates/model.c ${CMAKE_CURRENT_BINARY_DIR}/rates/plan_cost.c
  LIBRARIES bench-report gemm_plan kernels_packed kernels_padded kernels_plain kernels_tma)
target_include_directories(plan-model PRIVATE ${planner})
set_target_properties(plan-model PROPERTIES PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${GEMMD_TEST_DIRECTORY})

add_executable(gemmd-bench)
gemmd_test_target(gemmd-bench SOURCES child.c main.c peers/compiler.c
  LIBRARIES bench-report)
# For its scripts and lists of shapes.
file(CREATE_LINK ${CMAKE_CURRENT_LIST_DIR} ${GEMMD_TEST_DIRECTORY}/bench SYMBOLIC)
if(TARGET gemmd_python)
  add_dependencies(gemmd-bench gemmd_python)
endif()

# The service suite
gemmd_test_helper(bench-cold-gemmd SOURCES service/cases/cold_gemmd.c LIBRARIES gemmd_shared)
gemmd_test_target(gemmd-bench
  SOURCES
    service/fleet.c
    service/mps.c
    service/sample.c
    service/served.c
    service/service.c
    service/suite.c
    service/tasks.c
    service/cases/blas.c
    service/cases/cold.c
    service/cases/footprint.c
    service/cases/growth.c
    service/cases/host.c
    service/cases/merged.c
    service/cases/neighbour.c
    service/cases/recovery.c
    service/cases/reload.c
    service/cases/resident.c
    service/cases/served.c
    service/cases/share.c
    service/cases/small.c
    service/cases/solvers.c
    service/cases/stall.c
  LIBRARIES blas gemmd_static Threads::Threads
  NEEDS bench-cold-gemmd gemmd gemmd_blas mischievous-workers)

if(NOT GEMMD_CUDA)
  gemmd_test_target(gemmd-bench SOURCES kernel/suite_absent.c service/local_absent.c)
  return()
endif()

# The peers
gemmd_test_library(bench-peer SOURCES peers/peer.c
  LIBRARIES vocabulary CUDA::cublasLt CUDA::cudart_static)
gemmd_test_helper(bench-cold-peer SOURCES service/cases/cold_peer.c LIBRARIES bench-peer)
gemmd_test_library(bench-padding SOURCES peers/padding.c peers/padding_copy.cu LIBRARIES protocol bench-peer)
gemmd_test_target(gemmd-bench SOURCES service/local.c LIBRARIES bench-padding CUDA::cublas
  NEEDS bench-cold-peer)

# The kernel suite
gemmd_test_library(bench-rig SOURCES kernel/device_data.cu kernel/problem.c kernel/rig.c
  LIBRARIES bench-padding bench-report drawn-row gemm_cuda gemm_validate kernels_padded kernels_tma)
gemmd_test_target(gemmd-bench SOURCES kernel/repack.c kernel/suite.c LIBRARIES bench-rig)
gemmd_test_helper(plan-survey SOURCES kernel/plan_survey.c LIBRARIES bench-rig)
