gemmd_test(unit element SOURCES element.c LIBRARIES vocabulary)
gemmd_test(unit validate SOURCES validate.c LIBRARIES products)
gemmd_test(unit cpu SOURCES comparison.c cpu_multiply.c LIBRARIES products gemm_cpu)
