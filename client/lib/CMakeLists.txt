set(public_headers ${PROJECT_BINARY_DIR}/include/public)
file(MAKE_DIRECTORY ${public_headers})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gemmd.h ${public_headers}/gemmd.h SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/protocol/vocabulary/gemmd_types.h
  ${public_headers}/gemmd_types.h SYMBOLIC)

# Each room may include only those before it. The public calls are in this folder, above them all.
foreach(room channel operands staging job)
  add_subdirectory(${room})
  list(APPEND rooms client_${room})
  list(APPEND archives $<TARGET_FILE:client_${room}>)
endforeach()
gemmd_folder(client_lib boundary.c buffers.c client.c jobs.c json.c names.c packed.c report.c resume.c
  solve.c solve_overlap.c solve_pack.c)
target_compile_definitions(client_lib PRIVATE GEMMD_RELEASE="${PROJECT_VERSION}")
target_link_libraries(client_lib PUBLIC client_job)

# Both libraries are made of one object in which only gemmd_* is global, so that the static one
# cannot clash with a program's own names either.
set(object ${CMAKE_CURRENT_BINARY_DIR}/gemmd.o)
if(NOT CMAKE_LINKER MATCHES "lld") # whose older versions lack the option
  set(dissolve_groups --force-group-allocation)
endif()
add_custom_command(OUTPUT ${object}
  COMMAND ${CMAKE_LINKER} -r ${dissolve_groups} -o ${object}
          --whole-archive $<TARGET_FILE:client_lib> ${archives} --no-whole-archive
          $<TARGET_FILE:protocol> $<TARGET_FILE:vocabulary>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${object}
  DEPENDS client_lib ${rooms} protocol vocabulary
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
