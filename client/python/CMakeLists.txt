# The package's own libgemmd. It takes msgpack-c in, so that a wheel needs no library but libc.
set(package ${PROJECT_BINARY_DIR}/python/gemmd)
find_library(MSGPACK_ARCHIVE lib${msgpack_LIBRARIES}.a HINTS ${msgpack_LIBRARY_DIRS})
if(NOT MSGPACK_ARCHIVE)
  set(MSGPACK_ARCHIVE PkgConfig::msgpack)
endif()

get_target_property(object gemmd_static SOURCES)
set_source_files_properties(${object} PROPERTIES GENERATED ON)
add_library(gemmd_python MODULE ${object})
add_dependencies(gemmd_python gemmd_object)
target_link_libraries(gemmd_python PRIVATE ${MSGPACK_ARCHIVE} Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(gemmd_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
set_target_properties(gemmd_python PROPERTIES
  OUTPUT_NAME gemmd LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS gemmd_python DESTINATION gemmd COMPONENT python)
endif()

# With these links the package imports from python/ in the build folder, uninstalled.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/gemmd gemmd/*.py)
file(MAKE_DIRECTORY ${package})
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gemmd/${module} ${package}/${module} SYMBOLIC)
endforeach()
