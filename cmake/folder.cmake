# gemmd_folder(TARGET SOURCES...) makes the current folder a static library.
#
# Its headers are included as "FOLDER/name.h" through a link that only TARGET and the targets that
# link it can see, so an include against the layering fails to build.
function(gemmd_folder target)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(headers ${PROJECT_BINARY_DIR}/include/${target})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/${folder} SYMBOLIC)

  add_library(${target} STATIC ${ARGN})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${headers}>)
endfunction()
