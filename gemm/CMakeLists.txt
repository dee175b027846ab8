gemmd_folder(gemm
  overlap.c
  plan.c
  validate.c
)
target_link_libraries(gemm PUBLIC vocabulary)
add_subdirectory(cpu)
