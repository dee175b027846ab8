# One set of tests, linked against each back end.
set(sources backend_memory.c backend_products.c backend_replays.c backend_restart.c
  backend_streams.c)
gemmd_test(unit backend SOURCES ${sources} LIBRARIES fixture gemm_cpu)
if(TARGET gemm_cuda)
  gemmd_test(gpu backend SOURCES ${sources} LIBRARIES fixture gemm_cuda)
endif()
