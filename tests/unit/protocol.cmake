gemmd_test(unit protocol
  SOURCES protocol_frames.c protocol_messages.c protocol_operands.c protocol_refusals.c
          protocol_socket_path.c protocol_unpack.c
  LIBRARIES protocol)
gemmd_test(unit library
  SOURCES library_arrays.c library_cuts.c library_export.c library_json.c
  LIBRARIES client_lib -Wl,--wrap=dlopen,--wrap=dlsym)
