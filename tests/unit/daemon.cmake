gemmd_test(unit pool SOURCES pool.c LIBRARIES gemm)
gemmd_test(unit tiling SOURCES tiling.c LIBRARIES products)
gemmd_test(unit scheduler SOURCES scheduler.c LIBRARIES daemon)
gemmd_test(unit arena SOURCES arena.c LIBRARIES daemon m)
