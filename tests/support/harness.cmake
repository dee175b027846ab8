gemmd_test_library(harness SOURCES daemon.c LIBRARIES PkgConfig::criterion NEEDS gemmd)
