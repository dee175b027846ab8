gemmd_test(gpu every-plan SOURCES every_plan.c LIBRARIES fixture gemm_cuda)
