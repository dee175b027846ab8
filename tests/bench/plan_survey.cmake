if(TARGET gemm_cuda)
  gemmd_test_helper(plan-survey SOURCES plan_survey.c LIBRARIES bench-rig)
endif()
