add_subdirectory(formats)
add_subdirectory(check)

add_executable(gemmctl
  destination.c
  explain.c
  interrupt.c
  job.c
  listing.c
  main.c
  metrics.c
  names.c
  operands.c
  options.c
  quantity.c
  run.c
  service.c
  status.c
  submit.c
)
target_compile_definitions(gemmctl PRIVATE GEMMCTL_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemmctl PRIVATE check formats gemmd_static PkgConfig::jansson)

# gemmctl run
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(run.c PROPERTIES COMPILE_DEFINITIONS
  "GEMMCTL_LIBRARY_FOLDER=\"${lib_from_bin}\";GEMMCTL_BLAS_LIBRARY=\"libgemmd_blas.so.1\"")
target_link_libraries(gemmctl PRIVATE blas)
