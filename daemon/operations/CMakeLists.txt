gemmd_folder(daemon_operations
  append.c
  buffers.c
  copy.c
  gemm.c
  gemm_part.c
  merge.c
  names.c
  operands.c
  packed.c
  pipeline.c
  solve.c
  stack.c
  table.c
  tune.c
  twin.c
)
target_link_libraries(daemon_operations PUBLIC daemon_dispatch)
