gemmd_folder(gemm_plan
  binding.c
  key_table.c
  library_rules.c
  plan.c
  plan_cache.c
  plan_candidates.c
  plan_cost.c
  repacking.c
  selection.c
  tuning.c
)
target_link_libraries(gemm_plan PUBLIC vocabulary
  PRIVATE kernels_packed kernels_padded kernels_plain kernels_split kernels_tma)
