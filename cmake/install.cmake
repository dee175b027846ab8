# The target "programs" is all that a user runs: no tests and no benchmark.
add_custom_target(programs)
foreach(target gemmd gemmctl gemmd-worker-cpu gemmd-worker-cuda gemmd_shared gemmd_static)
  if(TARGET ${target})
    add_dependencies(programs ${target})
  endif()
endforeach()
