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
  service.c
  status.c
  submit.c
)
target_compile_definitions(gemmctl PRIVATE GEMMCTL_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemmctl PRIVATE check formats gemmd_static PkgConfig::jansson)
