gemmd_folder(blas
  call.c
  connection.c
  dispatch.c
  exclusion.c
  host.c
  offload.c
  policy.c
  tally.c
)
target_link_libraries(blas PUBLIC gemmd_static Threads::Threads ${CMAKE_DL_LIBS})

# It lives in other people's programs, so it keeps its copy of libgemmd to itself.
add_library(gemmd_blas SHARED)
target_link_libraries(gemmd_blas PRIVATE blas)
target_link_options(gemmd_blas PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(gemmd_blas PROPERTIES
  OUTPUT_NAME gemmd_blas VERSION ${PROJECT_VERSION} SOVERSION 1)

# Adds the functions of entry.c under one way of naming them.
function(blas_naming name prefix suffix integer)
  set(definitions BLAS_PREFIX="${prefix}" BLAS_SUFFIX="${suffix}" BLAS_INTEGER=${integer})
  foreach(routine sgemm dgemm cgemm zgemm ssyrk dsyrk csyrk zsyrk)
    list(APPEND definitions
      ${routine}_=${prefix}${routine}_${suffix}
      cblas_${routine}=${prefix}cblas_${routine}${suffix})
  endforeach()
  add_library(blas_${name} OBJECT entry.c)
  target_compile_definitions(blas_${name} PRIVATE ${definitions})
  target_link_libraries(blas_${name} PRIVATE blas)
  target_sources(gemmd_blas PRIVATE $<TARGET_OBJECTS:blas_${name}>)
endfunction()

blas_naming(standard "" "" int32_t)
blas_naming(numpy1 "" 64_ int64_t)
blas_naming(numpy2 scipy_ 64_ int64_t)
blas_naming(scipy scipy_ "" int32_t)
