gemmd_folder(gemm
  key_table.c
  library_rules.c
  overlap.c
  plan.c
  plan_cache.c
  plan_candidates.c
  plan_cost.c
  repacking.c
  validate.c
)
target_link_libraries(gemm PUBLIC vocabulary PRIVATE kernels)
add_subdirectory(cpu)
if(GEMMD_CUDA)
  add_subdirectory(cuda)
endif()
