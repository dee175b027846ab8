gemmd_folder(gemmctl_terminal bar.c destination.c interrupt.c listing.c options.c quantity.c
  value.c)
target_link_libraries(gemmctl_terminal PUBLIC formats gemmd_static)
