gemmd_test_library(drawn-row SOURCES packed/drawn_row.c LIBRARIES vocabulary)

gemmd_test_library(products
  SOURCES copy_trial.c plan_cover.c product_table.c reference.c trial.c trial_check.c trial_data.c
          packed/packed_table.c packed/trial_ranking.c packed/trial_weight.c
  LIBRARIES drawn-row gemm_backend gemm_validate kernels_packed kernels_padded kernels_plain kernels_tma)

# Whoever links it chooses the back end.
gemmd_test_library(fixture SOURCES fixture.c LIBRARIES products PkgConfig::criterion)
