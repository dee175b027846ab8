gemmd_folder(blas
  call.c
  connection.c
  courier.c
  dispatch.c
  exclusion.c
  experience.c
  gather.c
  host.c
  notice.c
  policy.c
  product.c
  solver.c
  tally.c
)
target_link_libraries(blas PUBLIC gemmd_static vocabulary Threads::Threads ${CMAKE_DL_LIBS})

# It lives in other people's programs, so it keeps its copy of libgemmd to itself.
add_library(gemmd_blas SHARED entry.c)
target_link_libraries(gemmd_blas PRIVATE blas)
# For a tail call GCC loads every word from the stack and stores it again, which doubles the cost.
target_compile_options(gemmd_blas PRIVATE -fno-optimize-sibling-calls)
target_link_options(gemmd_blas PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(gemmd_blas PROPERTIES
  OUTPUT_NAME gemmd_blas VERSION ${PROJECT_VERSION} SOVERSION 1)
