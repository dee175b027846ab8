# `kernels` is what the host knows of the kernels, and needs no CUDA; `kernels_cuda` is their code.
gemmd_folder(kernels kernel_product.c)
target_link_libraries(kernels PUBLIC vocabulary)

if(NOT GEMMD_CUDA)
  return()
endif()

add_library(kernels_hopper OBJECT tma.cu)
set_target_properties(kernels_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)

add_library(kernels_cuda STATIC
  checksum.cu
  finish.cu
  fma.cu
  padded.cu
  repack.cu
  transpose.cu
  $<TARGET_OBJECTS:kernels_hopper>
)

foreach(target kernels_hopper kernels_cuda)
  target_link_libraries(${target} PUBLIC kernels CUDA::cudart_static)
  target_compile_options(${target} PRIVATE -Xcompiler=-Wall,-Wextra)
  if(GEMMD_WERROR)
    target_compile_options(${target} PRIVATE -Werror=all-warnings -Xcompiler=-Werror)
  endif()
endforeach()
