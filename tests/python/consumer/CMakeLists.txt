# Someone else's project, which test_packaging.py builds outside the checkout.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

if(GEMMD_URL)
  include(FetchContent)
  FetchContent_Declare(gemmd GIT_REPOSITORY ${GEMMD_URL} GIT_TAG main)
  FetchContent_MakeAvailable(gemmd)
else()
  find_package(gemmd 0.1 REQUIRED)
endif()

add_executable(consumer consumer.c)
target_link_libraries(consumer PRIVATE gemmd::gemmd)
