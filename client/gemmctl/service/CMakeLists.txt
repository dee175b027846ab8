gemmd_folder(gemmctl_service name.c matches.c operands.c operands_fit.c progress.c scheme.c service.c upload.c
  upload_layer.c)
target_link_libraries(gemmctl_service PUBLIC check gemmctl_terminal PRIVATE protocol)
