gemmd_test_helper(bench-cold-gemmd SOURCES cold_gemmd.c LIBRARIES gemmd_shared)

gemmd_test_target(gemmd-bench
  SOURCES child.c fleet.c mps.c sample.c served.c service.c service_cold.c service_footprint.c
          service_host.c service_neighbour.c service_recovery.c service_resident.c service_share.c
          service_suite.c stopwatch.c
  LIBRARIES gemmd_static Threads::Threads
  NEEDS bench-cold-gemmd)

if(TARGET bench-peer)
  gemmd_test_helper(bench-cold-peer SOURCES cold_peer.c LIBRARIES bench-peer)
  gemmd_test_target(gemmd-bench SOURCES local.c LIBRARIES bench-peer CUDA::cublas
    NEEDS bench-cold-peer)
else()
  gemmd_test_target(gemmd-bench SOURCES local_absent.c)
endif()
gemmd_test_target(gemmd-bench SOURCES service_blas.c LIBRARIES blas NEEDS gemmd_blas)
