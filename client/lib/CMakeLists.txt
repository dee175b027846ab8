gemmd_folder(client_lib
  array.c
  array_copy.c
  array_overlap.c
  buffer.c
  channel.c
  client.c
  crew.c
  cut.c
  direct.c
  explain.c
  export.c
  fork_guard.c
  job.c
  job_queue.c
  json.c
  last_error.c
  names.c
  report.c
  sized.c
  staged.c
  staging.c
  task.c
  thread.c
  version.c
)
set(public_headers ${PROJECT_BINARY_DIR}/include/public)
file(MAKE_DIRECTORY ${public_headers})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gemmd.h ${public_headers}/gemmd.h SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/protocol/vocabulary/gemmd_types.h
  ${public_headers}/gemmd_types.h SYMBOLIC)

target_include_directories(client_lib PUBLIC ${public_headers})
target_compile_definitions(client_lib PRIVATE GEMMD_RELEASE="${PROJECT_VERSION}")
target_link_libraries(client_lib PUBLIC protocol Threads::Threads ${CMAKE_DL_LIBS})

# Both libraries are made of one object in which only gemmd_* is global, so that the static one
# cannot clash with a program's own names either.
set(object ${CMAKE_CURRENT_BINARY_DIR}/gemmd.o)
if(NOT CMAKE_LINKER MATCHES "lld") # whose older versions lack the option
  set(dissolve_groups --force-group-allocation)
endif()
add_custom_command(OUTPUT ${object}
  COMMAND ${CMAKE_LINKER} -r ${dissolve_groups} -o ${object}
          --whole-archive $<TARGET_FILE:client_lib> --no-whole-archive
          $<TARGET_FILE:protocol> $<TARGET_FILE:vocabulary>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${object}
  DEPENDS client_lib protocol vocabulary
  COMMENT "Combining libgemmd")
add_custom_target(gemmd_object DEPENDS ${object})

add_library(gemmd_shared SHARED ${object})
add_library(gemmd_static STATIC ${object})
foreach(target gemmd_shared gemmd_static)
  add_dependencies(${target} gemmd_object)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME gemmd LINKER_LANGUAGE C
    ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${public_headers}>)
  target_link_libraries(${target} PRIVATE PkgConfig::msgpack Threads::Threads ${CMAKE_DL_LIBS} m)
endforeach()
set_target_properties(gemmd_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)
# Its threads may outlive a dlclose.
target_link_options(gemmd_shared PRIVATE LINKER:-z,nodelete)
