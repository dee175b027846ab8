if(TARGET gemm_cuda)
  gemmd_test(gpu huge SOURCES huge.c LIBRARIES fixture gemm_cuda)
  gemmd_test_helper(isolated-kernels SOURCES isolated.c
    LIBRARIES products gemm_cuda CUDA::cudart_static)
endif()
