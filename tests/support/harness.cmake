gemmd_test_library(harness SOURCES daemon.c LIBRARIES PkgConfig::criterion NEEDS gemmd)
gemmd_test_library(raw-client SOURCES raw.c raw_requests.c LIBRARIES harness protocol)
