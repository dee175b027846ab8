gemmd_folder(gemm
  plan.c
)
target_link_libraries(gemm PUBLIC vocabulary)
