gemmd_test_library(harness SOURCES daemon.c LIBRARIES PkgConfig::criterion NEEDS gemmd)
gemmd_test_library(raw-client SOURCES footprint.c raw.c raw_requests.c LIBRARIES harness protocol)

add_library(allocation-counter MODULE)
gemmd_test_target(allocation-counter SOURCES allocation_counter.c)
set_target_properties(allocation-counter PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${GEMMD_TEST_DIRECTORY})

# Workers that misbehave on request: see mischief.h.
set(wrapped "LINKER:--wrap=backend_open,--wrap=backend_traits,--wrap=backend_pin"
  "LINKER:--wrap=backend_signal_aside"
  "LINKER:--wrap=backend_multiply,--wrap=backend_replay,--wrap=backend_slab_create")
gemmd_test_helper(mischievous-cpu SOURCES mischief.c mischief_cpu.c LIBRARIES worker-loop gemm_cpu)
target_link_options(mischievous-cpu PRIVATE ${wrapped})
add_custom_target(mischievous-workers DEPENDS mischievous-cpu)
if(GEMMD_CUDA)
  gemmd_test_helper(mischievous-cuda
    SOURCES mischief.c mischief_cuda.cu LIBRARIES worker-loop gemm_cuda)
  target_link_options(mischievous-cuda PRIVATE ${wrapped})
  add_dependencies(mischievous-workers mischievous-cuda)
endif()
