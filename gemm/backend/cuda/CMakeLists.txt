# The runtime is static and the driver is found through it, so the worker starts on any machine.
# The library is shared, though private, so that the worker and the tests hold the kernels once.
gemmd_folder(gemm_cuda SHARED
  cuda_backend.c
  cuda_copy.c
  cuda_driver.c
  cuda_library.c
  cuda_memory.c
  cuda_multiply.c
  cuda_packed.c
  cuda_replay.c
  cuda_select.c
  cuda_solver.c
  cuda_solver_polar.c
  cuda_stream.c
  cuda_time.c
)
target_link_libraries(gemm_cuda
  PUBLIC gemm_backend kernels CUDA::cudart_static CUDA::cublasLt
  PRIVATE kernels_cuda)
set_target_properties(gemm_cuda PROPERTIES OUTPUT_NAME gemmd_cuda C_VISIBILITY_PRESET default)
target_link_options(gemm_cuda PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic)
