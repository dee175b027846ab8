gemmd_test(unit blas SOURCES blas_experience.c blas_policy.c blas_product.c blas_solver.c
  LIBRARIES blas PkgConfig::openblas m)
# A stand-in plays the daemon, and OpenBLAS is found only when the tests run.
target_link_options(unit-blas PRIVATE
  LINKER:--wrap=connection_multiply,--wrap=connection_solve LINKER:--no-as-needed)

gemmd_test(unit blas-dispatch SOURCES blas_dispatch.c LIBRARIES blas m)
target_link_options(unit-blas-dispatch PRIVATE
  LINKER:--wrap=connection_describe,--wrap=connection_multiply,--wrap=clock_gettime)

gemmd_test(unit blas-gather SOURCES blas_gather.c LIBRARIES blas m)
target_link_options(unit-blas-gather PRIVATE LINKER:--wrap=policy_count_cores,--wrap=clock_gettime)
